// Counts packets by their IP protocol in a map, and all of them in a global variable.

struct xdp_md {
  unsigned data, data_end;
};

struct {
  int (*type)[2];
  int (*max_entries)[256];
  unsigned *key;
  unsigned long *value;
} counts __attribute__((section(".maps")));

unsigned long total = 5;

static void *(*map_lookup_elem)(void *map, const void *key) = (void *)1;

__attribute__((section("xdp"))) int count(struct xdp_md *context) {
  unsigned char *packet = (void *)(long)context->data;
  if (packet + 24 > (unsigned char *)(long)context->data_end) {
    return 1;
  }
  unsigned protocol = packet[23];
  unsigned long *protocol_count = map_lookup_elem(&counts, &protocol);
  if (protocol_count) {
    *protocol_count += ++total;
  }
  packet[22]--;
  return 2;
}
