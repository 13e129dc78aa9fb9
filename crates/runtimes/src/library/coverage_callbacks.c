/* The callbacks of SanitizerCoverage, which forward to the library host. This is a shared library in C
 * because an instrumented library needs dynamic symbols, and a thread-local one among them. */
#include <stdint.h>

struct {
    void (*add_counters)(uint8_t *start, uint8_t *end);
    void (*record_edge)(uintptr_t id);
    void (*record_constant)(uint64_t constant);
} bpfdiff_coverage_callbacks;

#define FORWARD(name, ...) \
    if (bpfdiff_coverage_callbacks.name) bpfdiff_coverage_callbacks.name(__VA_ARGS__)
#define IGNORE(name) void __sanitizer_cov_##name(void) {}

__thread uintptr_t __sancov_lowest_stack;

void __sanitizer_cov_8bit_counters_init(uint8_t *start, uint8_t *end) { FORWARD(add_counters, start, end); }
void __sanitizer_cov_bool_flag_init(uint8_t *start, uint8_t *end) { FORWARD(add_counters, start, end); }
void __sanitizer_cov_trace_pc_guard(uint32_t *guard) { FORWARD(record_edge, (uintptr_t)guard / 4); }
void __sanitizer_cov_trace_pc(void) { FORWARD(record_edge, (uintptr_t)__builtin_return_address(0) / 4); }
void __sanitizer_cov_trace_const_cmp2(uint16_t constant, uint16_t other) { FORWARD(record_constant, constant); }
void __sanitizer_cov_trace_const_cmp4(uint32_t constant, uint32_t other) { FORWARD(record_constant, constant); }
void __sanitizer_cov_trace_const_cmp8(uint64_t constant, uint64_t other) { FORWARD(record_constant, constant); }

/* `table` holds the number of cases, their width, and the cases in ascending order. A dispatch on an
 * opcode has only small ones. */
void __sanitizer_cov_trace_switch(uint64_t value, uint64_t *table) {
    for (uint64_t count = table[0]; count > 0 && table[count + 1] > UINT8_MAX; count--) {
        FORWARD(record_constant, table[count + 1]);
    }
}

IGNORE(pcs_init) IGNORE(trace_pc_guard_init) IGNORE(trace_pc_indir) IGNORE(trace_const_cmp1)
IGNORE(trace_cmp1) IGNORE(trace_cmp2) IGNORE(trace_cmp4) IGNORE(trace_cmp8) IGNORE(trace_cmpf) IGNORE(trace_cmpd)
IGNORE(trace_div4) IGNORE(trace_div8) IGNORE(trace_gep)
