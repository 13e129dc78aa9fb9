// Two programs whose argument is the input memory. `counted` uses a global variable, so it is skipped.

static __attribute__((noinline)) unsigned long mix(unsigned long sum, unsigned char byte) {
  return sum * 31 + byte;
}

unsigned long checksum(const unsigned char *memory) {
  unsigned long sum = 0;
  for (int index = 0; index < memory[17]; index++) {
    sum = mix(sum, memory[index]);
  }
  return sum;
}

unsigned long counter;

unsigned long counted(void) { return ++counter; }
