#include <stddef.h>
#include <stdint.h>

/* Runs `slot_count` slots of `code`. Returns NULL with r0 in `*result`, or an error message. */
const char *vm_run(const uint8_t *code, size_t slot_count, uint8_t *memory, size_t memory_size, uint64_t *result);
