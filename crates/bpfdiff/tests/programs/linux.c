// Ordinary programs for Linux: each type of program, of map and of global data.

#define SECTION(name) __attribute__((section(name), used))
#define DEFINE_MAP(name, map_type) \
  struct {                         \
    int (*type)[map_type];         \
    int (*max_entries)[512];       \
    unsigned *key;                 \
    unsigned long *value;          \
  } name SECTION(".maps")

struct xdp_md {
  unsigned data, data_end;
};

struct __sk_buff {
  unsigned len, pkt_type, mark, queue_mapping, protocol, unused[7], cb[5], hash, tc_classid;
  unsigned data, data_end;
};

static void *(*map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*map_update_elem)(void *map, const void *key, const void *value, long flags) = (void *)2;
static unsigned long (*ktime_get_ns)(void) = (void *)5;
static long (*trace_printk)(const char *format, unsigned size, ...) = (void *)6;
static unsigned long (*get_current_pid_tgid)(void) = (void *)14;
static long (*skb_load_bytes)(void *skb, unsigned offset, void *to, unsigned len) = (void *)26;
static long (*loop)(unsigned count, void *callback, void *argument, long flags) = (void *)181;
unsigned long long load_half(void *skb, unsigned long long offset) asm("llvm.bpf.load.half");

DEFINE_MAP(hash, 1);
DEFINE_MAP(per_cpu_hash, 5);
DEFINE_MAP(per_cpu_array, 6);
DEFINE_MAP(lru_hash, 9);

const volatile unsigned threshold = 20;
unsigned long total;
unsigned seed = 77;
static const unsigned char table[8] = {3, 1, 4, 1, 5, 9, 2, 6};

static __attribute__((always_inline)) int increment(void *map, unsigned key) {
  unsigned long one = 1, *count = map_lookup_elem(map, &key);
  if (count) {
    return ++*count;
  }
  return map_update_elem(map, &key, &one, 0) + 2;
}

SECTION("tc") int tc_map(struct __sk_buff *skb) { return increment(&hash, skb->len); }

SECTION("tc") int tc_packet(struct __sk_buff *skb) {
  unsigned char *packet = (void *)(long)skb->data;
  if (packet + 24 > (unsigned char *)(long)skb->data_end) {
    return 2;
  }
  packet[22]--;
  skb->mark = packet[23];
  return skb->protocol;
}

SECTION("socket") int socket_map(struct __sk_buff *skb) {
  return increment(&hash, load_half(skb, 2));
}

SECTION("socket") int socket_packet(struct __sk_buff *skb) {
  unsigned word = 0;
  return skb_load_bytes(skb, 4, &word, sizeof word) ? 0 : word;
}

SECTION("xdp") int per_cpu_maps(struct xdp_md *context) {
  return increment(&per_cpu_array, 3) + increment(&per_cpu_hash, 4);
}

SECTION("xdp") int lru_map(struct xdp_md *context) {
  return increment(&lru_hash, 1) + increment(&lru_hash, 1);
}

SECTION("tc") int global_data(struct __sk_buff *skb) {
  total += seed++;
  return skb->len > threshold;
}

SECTION("tc") int constant_table(struct __sk_buff *skb) { return table[skb->len % 8]; }

SECTION("tc") int print(struct __sk_buff *skb) {
  static const char format[] = "length %u\n";
  trace_printk(format, sizeof format, skb->len);
  return 0;
}

static long add_index(unsigned long index, unsigned long *sum) {
  *sum += index;
  return index == 6;
}

SECTION("xdp") int callback(struct xdp_md *context) {
  unsigned long sum = 0;
  return loop(10, add_index, &sum, 0) + sum;
}

SECTION("xdp") int uses_clock(struct xdp_md *context) { return ktime_get_ns() & 1; }

SECTION("tc") int uses_pid(struct __sk_buff *skb) { return get_current_pid_tgid() >> 32; }
