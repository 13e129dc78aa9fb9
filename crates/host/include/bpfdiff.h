/* The interface of a shared library that `bpfdiff --library NAME=PATH` tests. Only `bpfdiff_run` is
 * required. SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef BPFDIFF_H
#define BPFDIFF_H

#include <stddef.h>
#include <stdint.h>

#define BPFDIFF_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Loads and runs `code`, with r1 = `memory` and r2 = `memory_size`. Returns 0 with r0 in `*result`, or
 * nonzero with a message in `error`. The final contents of `memory` are compared too. */
BPFDIFF_EXPORT int bpfdiff_run(const uint8_t *code, size_t code_size, uint8_t *memory, size_t memory_size,
                               uint64_t *result, char *error, size_t error_size);

/* Optional: the text of a runtime profile, which can declare engines, options, helpers, faults and dialects. */
BPFDIFF_EXPORT extern const char bpfdiff_profile[];

enum bpfdiff_fault {
    BPFDIFF_NO_FAULT,
    BPFDIFF_BAD_ACCESS,
    BPFDIFF_DIVISION_BY_ZERO,
    BPFDIFF_DIVISION_OVERFLOW,
    BPFDIFF_CALL_TOO_DEEP,
    BPFDIFF_CALL_OUTSIDE_CODE,
    BPFDIFF_UNSUPPORTED_INSTRUCTION,
    BPFDIFF_HELPER_FAILED,
    BPFDIFF_RAN_OFF_THE_END,
    BPFDIFF_OUT_OF_BUDGET,
};

typedef uint64_t (*bpfdiff_helper)(uint64_t r1, uint64_t r2, uint64_t r3, uint64_t r4, uint64_t r5);

/* The parameters and the further results of one run. Later versions only append fields. */
struct bpfdiff_context {
    /* The name of one of the profile's engines, or an empty string. */
    const char *engine;
    /* The name of one of the profile's dialects. */
    const char *dialect;
    /* Returns the value of one of the profile's options for this run, or NULL. */
    const char *(*get_option)(const struct bpfdiff_context *context, const char *name);
    /* Returns the helper with `id`, whose calls are recorded and compared, or NULL. */
    bpfdiff_helper (*get_helper)(uint32_t id);
    /* The number of instructions that the program may execute, or UINT64_MAX. */
    uint64_t budget;
    uint32_t frame_size;
    uint32_t max_frames;
    uint32_t has_frame_gaps;

    /* The library may set the following fields before `bpfdiff_run` returns. */

    /* The `enum bpfdiff_fault` that has ended the run, if it is among the profile's faults. */
    uint32_t fault;
    /* The slot of the instruction that has faulted or is rejected. Initially UINT64_MAX. */
    uint64_t slot;
    /* The number of instructions that the meter has counted. Initially UINT64_MAX. */
    uint64_t steps;
    /* The final stack, of `frame_size * max_frames` bytes. It must stay valid until the next call. */
    const uint8_t *stack;
};

/* Optional: called before each `bpfdiff_run`. `context` is valid until that returns. */
BPFDIFF_EXPORT void bpfdiff_prepare(struct bpfdiff_context *context);

#ifdef __cplusplus
}
#endif

#endif
