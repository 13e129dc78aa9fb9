/* The example's interpreter behind `bpfdiff_run`, with the fault that a macro selects. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bpfdiff.h"
#include "vm.h"

#ifdef PROFILE
const char bpfdiff_profile[] = PROFILE;
#endif

static struct bpfdiff_context *context;

void bpfdiff_prepare(struct bpfdiff_context *new_context) { context = new_context; }

static volatile int64_t sink;

__attribute__((noinline)) static void inspect_slot(const uint8_t *slot, int32_t imm, uint64_t *error_bits) {
#if defined(OVERFLOW)
    if (slot[0] == 0x27) {
        volatile uint8_t *buffer = malloc(4);
        sink = buffer[imm < 0 ? 4 : 3];
        free((void *)buffer);
    }
#elif defined(NEGATION)
    if (slot[0] == 0xa7) sink = -imm;
#elif defined(CONSTANT)
    if (slot[0] == 0x07 && imm == 0x5ca1ab1e) *error_bits = 1;
#elif defined(OPTION)
    const char *mode = context->get_option(context, "mode");
    if (slot[0] == 0x87 && strcmp(context->engine, "fast") == 0 && strcmp(mode, "risky") == 0) *error_bits = 1;
#elif defined(SIGNAL)
    if (slot[0] == 0x87) abort();
#elif defined(DELAYED_SIGNAL)
    if (slot[0] == 0x87) ualarm(5000, 0);
#elif defined(HANG)
    while (slot[0] == 0x87) sink++;
#endif
}

int bpfdiff_run(const uint8_t *code, size_t code_size, uint8_t *memory, size_t memory_size, uint64_t *result,
                char *error, size_t error_size) {
#ifdef METER
    /* Stands for an SBPF runtime on a program that calls helper 5 with 7, and then loops forever. */
    if (context->budget == 100 && strcmp(context->dialect, "sbpf-v3") == 0) {
        context->get_helper(5)(METER, 0, 0, 0, 0);
        context->fault = BPFDIFF_OUT_OF_BUDGET;
        context->steps = context->budget;
        return 1;
    }
#endif
    uint64_t error_bits = 0;
    for (size_t offset = 0; offset < code_size; offset += 8) {
        int32_t imm;
        memcpy(&imm, code + offset + 4, 4);
        inspect_slot(code + offset, imm, &error_bits);
    }
    puts("output that must not reach the protocol");
    const char *message = vm_run(code, code_size / 8, memory, memory_size, result);
    *result ^= error_bits;
    snprintf(error, error_size, "%s", message == NULL ? "" : message);
    return message != NULL;
}
