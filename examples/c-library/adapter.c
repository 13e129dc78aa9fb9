/* Connects a runtime to bpfdiff. Replace the call of `vm_run` with your own.
 *
 *     cc -O2 -shared -fPIC -I ../../crates/host/include adapter.c vm.c -o mine.so
 *     bpfdiff fuzz --time 10 --library mine=./mine.so
 */
#include <stdio.h>

#include "bpfdiff.h"
#include "vm.h"

int bpfdiff_run(const uint8_t *code, size_t code_size, uint8_t *memory, size_t memory_size,
                uint64_t *result, char *error, size_t error_size) {
    const char *message = vm_run(code, code_size / 8, memory, memory_size, result);
    if (message != NULL) {
        snprintf(error, error_size, "%s", message);
        return 1;
    }
    return 0;
}
