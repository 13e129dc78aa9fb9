#include "xdp.c"

// A function whose symbol size exceeds its section. aya-obj panics on it.
asm(".text\n"
    ".globl oversized\n"
    ".type oversized, @function\n"
    "oversized: exit\n"
    ".size oversized, 0x400000\n");
