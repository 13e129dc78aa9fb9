/* A small interpreter of RFC 9669 without atomics, for a little-endian host. It trusts its programs. */
#include "vm.h"

#include <string.h>

enum { FRAME_BYTES = 512, MAX_FRAMES = 8 };

struct insn {
    uint8_t opcode, dst : 4, src : 4;
    int16_t offset;
    int32_t imm;
};

static uint64_t extend_sign(uint64_t value, int bits) {
    return (uint64_t)((int64_t)(value << (64 - bits)) >> (64 - bits));
}

static uint64_t compute_alu(struct insn insn, uint64_t dst, uint64_t src, int bits) {
    int64_t signed_dst = extend_sign(dst, bits), signed_src = extend_sign(src, bits);
    switch (insn.opcode >> 4) {
    case 0x0: return dst + src;
    case 0x1: return dst - src;
    case 0x2: return dst * src;
    case 0x3:
        if (src == 0) return 0;
        return insn.offset == 0 ? dst / src : signed_src == -1 ? -dst : (uint64_t)(signed_dst / signed_src);
    case 0x4: return dst | src;
    case 0x5: return dst & src;
    case 0x6: return dst << src % bits;
    case 0x7: return dst >> src % bits;
    case 0x8: return -dst;
    case 0x9:
        if (src == 0) return dst;
        return insn.offset == 0 ? dst % src : signed_src == -1 ? 0 : (uint64_t)(signed_dst % signed_src);
    case 0xa: return dst ^ src;
    case 0xb: return insn.offset == 0 ? src : extend_sign(src, insn.offset);
    default: return signed_dst >> src % bits;
    }
}

static int is_taken(struct insn insn, uint64_t dst, uint64_t src, int bits) {
    int64_t signed_dst = extend_sign(dst, bits), signed_src = extend_sign(src, bits);
    switch (insn.opcode >> 4) {
    case 0x1: return dst == src;
    case 0x2: return dst > src;
    case 0x3: return dst >= src;
    case 0x4: return (dst & src) != 0;
    case 0x5: return dst != src;
    case 0x6: return signed_dst > signed_src;
    case 0x7: return signed_dst >= signed_src;
    case 0xa: return dst < src;
    case 0xb: return dst <= src;
    case 0xc: return signed_dst < signed_src;
    case 0xd: return signed_dst <= signed_src;
    default: return 1;
    }
}

const char *vm_run(const uint8_t *code, size_t slot_count, uint8_t *memory, size_t memory_size, uint64_t *result) {
    static const int SIZES[] = {4, 2, 1, 8};
    uint64_t stack[MAX_FRAMES][FRAME_BYTES / 8], saved_registers[MAX_FRAMES][5];
    uint64_t registers[16] = {[1] = (uintptr_t)memory, [2] = memory_size, [10] = (uintptr_t)stack[1]};
    size_t return_slots[MAX_FRAMES], depth = 0;
    for (size_t pc = 0; pc < slot_count; pc++) {
        struct insn insn;
        memcpy(&insn, code + 8 * pc, 8);
        int class = insn.opcode & 7, size = SIZES[insn.opcode >> 3 & 3], bits = class == 4 || class == 6 ? 32 : 64;
        uint64_t *dst = &registers[insn.dst], mask = UINT64_MAX >> (64 - bits), word = 0;
        uint64_t operand = insn.opcode & 8 ? registers[insn.src] : (uint64_t)insn.imm;
        if (insn.opcode == 0x18) {
            memcpy(&word, code + 8 * ++pc, 8);
            *dst = (uint32_t)insn.imm | word >> 32 << 32;
        } else if (class == 1) {
            memcpy(&word, (void *)(registers[insn.src] + insn.offset), size);
            *dst = insn.opcode & 0x80 ? extend_sign(word, 8 * size) : word;
        } else if (class <= 3) {
            if (insn.opcode >> 5 != 3) return "unsupported instruction";
            word = class == 3 ? registers[insn.src] : (uint64_t)insn.imm;
            memcpy((void *)(*dst + insn.offset), &word, size);
        } else if (insn.opcode == 0xd4) {
            *dst &= UINT64_MAX >> (64 - insn.imm);
        } else if (insn.opcode == 0xdc || insn.opcode == 0xd7) {
            *dst = __builtin_bswap64(*dst) >> (64 - insn.imm);
        } else if (class == 4 || class == 7) {
            *dst = compute_alu(insn, *dst & mask, operand & mask, bits) & mask;
        } else if (insn.opcode == 0x85 && insn.src == 0) {
            if (insn.imm != 5) return "unknown helper";
            registers[0] = registers[1];
        } else if (insn.opcode == 0x85) {
            if (depth + 1 == MAX_FRAMES) return "too many frames";
            memcpy(saved_registers[depth], &registers[6], sizeof saved_registers[0]);
            return_slots[depth++] = pc;
            registers[10] += FRAME_BYTES;
            pc += insn.imm;
        } else if (insn.opcode == 0x95 && depth > 0) {
            pc = return_slots[--depth];
            memcpy(&registers[6], saved_registers[depth], sizeof saved_registers[0]);
        } else if (insn.opcode == 0x95) {
            *result = registers[0];
            return NULL;
        } else if (is_taken(insn, *dst & mask, operand & mask, bits)) {
            pc += insn.opcode == 0x06 ? insn.imm : insn.offset;
        }
    }
    return "execution has left the program";
}
