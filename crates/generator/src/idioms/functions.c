// Small functions of the kinds that eBPF programs contain. scripts/idioms compiles them, and the
// generator instantiates fragments of the result.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;

#define ROTATE_32(value, count) ((value) << (count) | (value) >> (32 - (count)))
#define ROTATE_64(value, count) ((value) << (count) | (value) >> (64 - (count)))

// Parsers.

struct ipv4_header {
    u8 header_words : 4, version : 4;
    u8 service;
    u16 length, id, fragment;
    u8 time_to_live, protocol;
    u16 checksum;
    u32 source, destination;
};

u32 parse_ether_type(const u8 *frame) {
    u16 type = frame[12] << 8 | frame[13];
    if (type == 0x8100 || type == 0x88a8)
        type = __builtin_bswap16(*(const u16 *)(frame + 16));
    return type == 0x0800 ? 4 : type == 0x86dd ? 6 : 0;
}

u32 parse_destination_port(const struct ipv4_header *header) {
    if (header->version != 4 || header->header_words < 5 || header->fragment & 0xff3f)
        return 0;
    return __builtin_bswap16(*(const u16 *)((const u8 *)header + header->header_words * 4 + 2));
}

u32 read_unaligned_le32(const u8 *bytes) {
    return bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (u32)bytes[3] << 24;
}

void write_be32(u8 *bytes, u32 value) {
    bytes[0] = value >> 24;
    bytes[1] = value >> 16;
    bytes[2] = value >> 8;
    bytes[3] = value;
}

u64 decode_varint(const u8 *bytes) {
    u64 value = 0;
    for (int index = 0; index < 3; index++) {
        value |= (u64)(bytes[index] & 0x7f) << 7 * index;
        if (!(bytes[index] & 0x80))
            break;
    }
    return value;
}

s32 parse_hex_digit(u8 character) {
    if (character >= '0' && character <= '9')
        return character - '0';
    character |= 0x20;
    return character >= 'a' && character <= 'f' ? character - 'a' + 10 : -1;
}

u32 parse_decimal(const u8 *digits) {
    return (digits[0] - '0') * 100 + (digits[1] - '0') * 10 + digits[2] - '0';
}

// Checksums.

u16 fold_checksum(u64 sum) {
    sum = (sum & 0xffffffff) + (sum >> 32);
    sum = (sum & 0xffff) + (sum >> 16);
    return ~(sum + (sum >> 16));
}

u32 add_with_carry(u32 sum, u32 addend) {
    sum += addend;
    return sum + (sum < addend);
}

void decrement_time_to_live(struct ipv4_header *header) {
    u32 checksum = header->checksum + 1;
    header->checksum = checksum + (checksum >= 0xffff);
    header->time_to_live--;
}

u32 update_crc32(u32 crc, u8 byte) {
    crc ^= byte;
    for (int bit = 0; bit < 2; bit++)
        crc = crc >> 1 ^ (0xedb88320 & -(crc & 1));
    return crc;
}

u32 update_adler32(u32 state, u8 byte) {
    u32 low = ((state & 0xffff) + byte) % 65521;
    return ((state >> 16) + low) % 65521 << 16 | low;
}

// Hashes.

u32 hash_fnv(const u8 *bytes, u32 hash) {
    return ((hash ^ bytes[0]) * 16777619 ^ bytes[1]) * 16777619;
}

u32 hash_times_33(const u8 *bytes, u32 hash) {
    return (hash * 33 + bytes[0]) * 31 + bytes[1];
}

u32 mix_three_words(u32 first, u32 second, u32 third) {
    third = (third ^ second) - ROTATE_32(second, 14);
    first = (first ^ third) - ROTATE_32(third, 11);
    return (second ^ first) - ROTATE_32(first, 25);
}

u64 finalize_hash(u64 hash) {
    hash = (hash ^ hash >> 33) * 0xff51afd7ed558ccd;
    return hash ^ hash >> 29;
}

u64 step_xorshift(u64 *state) {
    u64 value = *state ^ *state << 13;
    value ^= value >> 7;
    return *state = value ^ value << 17;
}

// Bit fields and conversions.

struct flags {
    u32 is_open : 1, state : 3;
    s32 delta : 12;
    u32 count : 16;
};

s64 read_signed_field(const struct flags *flags) { return flags->delta * (s64)flags->state; }

void write_fields(struct flags *flags, u32 state, s32 delta) {
    flags->state = state;
    flags->delta += delta;
}

u64 extract_bits(u64 word, u32 start, u32 length) { return word >> start & ((1ull << length) - 1); }

void toggle_bit(u64 *bitmap, u32 index) { bitmap[index >> 6 & 3] ^= 1ull << (index & 63); }

s64 add_signed_parts(s8 byte, s16 half, s32 word, u32 other) { return (s64)(s8)(byte + 1) + (s16)(half * 3) + (s32)(word + other); }

s64 load_signed_parts(const void *data) {
    return *(const s8 *)data + *((const s16 *)data + 1) + (s64)*((const s32 *)data + 1);
}

u64 join_halves(u32 high, u32 low) { return (u64)high << 32 | (u32)(low + 1); }

u64 swap_addresses(u64 wide, u32 narrow) { return __builtin_bswap64(wide) ^ __builtin_bswap32(narrow); }

u32 count_bits(u32 word) { return __builtin_popcount(word); }

u64 round_to_power_of_two(u64 value) {
    value--;
    value |= value >> 1;
    value |= value >> 2;
    return (value | value >> 4) + 1;
}

u64 align_up(u64 size, u64 alignment) { return ((size + 7) & ~7ull) + (size & -alignment); }

// Minimum, maximum and arithmetic.

u32 clamp_unsigned(u32 value, u32 low, u32 high) { return value < low ? low : value > high ? high : value; }

s32 clamp_to_byte(s32 value) { return value < -128 ? -128 : value > 127 ? 127 : value; }

s64 find_maximum(const s64 *values) {
    s64 maximum = values[0] > values[1] ? values[0] : values[1];
    return maximum > values[2] ? maximum : values[2];
}

u64 subtract_saturating(u64 left, u64 right) { return left > right ? left - right : 0; }

s64 compute_distance(s64 left, s64 right) { return left - right < 0 ? right - left : left - right; }

s32 compare_keys(u64 left, u64 right) { return (left > right) - (left < right); }

s32 is_sequence_before(u32 left, u32 right) { return (s32)(left - right) < 0; }

s64 divide_by_eight(s64 value) { return (value + (s64)((u64)(value >> 63) >> 61)) >> 3; }

#if __BPF_CPU_VERSION__ >= 4
s64 divide_signed(s64 value, s32 other) { return value / 10 + other % 7; }
#endif

u64 convert_nanoseconds(u64 time) { return time / 1000000000 * 1000 + time % 1000; }

u32 update_average(u32 average, u32 sample) { return average - (average >> 3) + sample / 7; }

// Rotations.

u64 rotate_and_add(u64 left, u64 right) { return ROTATE_64(left, 13) + ROTATE_64(right, 32); }

u32 rotate_by_count(u32 value, u32 count) { return value << (count & 31) | value >> (-count & 31); }

u16 swap_bytes(u16 value) { return value << 8 | value >> 8; }

// Table lookups and switches.

u32 look_up_word(const u32 *table, u32 key) { return table[key & 15] ^ table[key >> 28]; }

u8 translate_byte(const u8 *table, const u8 *byte) { return table[*byte & 0x3f]; }

void count_in_histogram(u64 *buckets, u64 value) { buckets[value & 7] += value; }

void count_packet(u64 *counters, u32 length) {
    __sync_fetch_and_add(&counters[0], 1);
    __sync_fetch_and_add(&counters[1], length);
}

u32 classify_protocol(u8 protocol, u32 length) {
    switch (protocol) {
    case 1: return length - 8;
    case 6: return length - 20;
    case 17: return length >> 1;
    case 41: case 43: case 44: return length * 3;
    case 132: return 12;
    default: return 0;
    }
}

s32 classify_port(u16 port) { return port == 80 || port == 443 ? 1 : port >= 1024 && port < 49152 ? 2 : 3; }

// Structure copies.

struct flow {
    u32 source, destination;
    u16 source_port, destination_port;
    u8 protocol, direction;
    u64 bytes;
};

void copy_flow(struct flow *to, const struct flow *from) { *to = *from; }

void reverse_flow(struct flow *flow) {
    u32 address = flow->source;
    u16 port = flow->source_port;
    flow->source = flow->destination;
    flow->destination = address;
    flow->source_port = flow->destination_port;
    flow->destination_port = port;
    flow->direction ^= 1;
}

void initialize_flow(struct flow *flow) { *flow = (struct flow){.destination = -1, .source_port = 53, .protocol = 17}; }

void copy_hardware_address(u16 *to, const u16 *from) { __builtin_memcpy(to, from, 6); }

s32 are_flows_equal(const struct flow *left, const struct flow *right) {
    return left->source == right->source && left->source_port == right->source_port;
}

u64 spill_and_reload(u64 wide, u32 narrow) {
    volatile u64 wide_slot = wide;
    volatile u32 narrow_slot = narrow;
    return wide_slot + narrow_slot;
}
