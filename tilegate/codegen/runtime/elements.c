/* Elements of any type, into lanes and back. */
#include <string.h>

#include "portable.h"

static const struct {
    tg_kind kind;
    int bits;
} types[TG_DTYPES] = {
    [TG_BOOL] = {BOOLEAN, 8},
    [TG_INT2] = {SIGNED, 2}, {SIGNED, 4}, {SIGNED, 8}, {SIGNED, 16}, {SIGNED, 32}, {SIGNED, 64},
    [TG_UINT2] = {UNSIGNED, 2}, {UNSIGNED, 4}, {UNSIGNED, 8}, {UNSIGNED, 16}, {UNSIGNED, 32}, {UNSIGNED, 64},
    [TG_FLOAT4_E2M1FN] = {FLOATING, 4}, {FLOATING, 6}, {FLOATING, 6},
    [TG_FLOAT8_E4M3FN] = {FLOATING, 8}, {FLOATING, 8}, {FLOATING, 8}, {FLOATING, 8}, {FLOATING, 8},
    [TG_BFLOAT16] = {FLOATING, 16}, {FLOATING, 16}, {FLOATING, 32}, {FLOATING, 64},
};

int tg_bits(tg_dtype dtype) { return types[dtype].bits; }
tg_kind tg_kind_of(tg_dtype dtype) { return types[dtype].kind; }

/* Two cores may own different elements of one byte, so threads must change it atomically. */
#ifdef TG_THREADS
#include <stdatomic.h>
static unsigned get_byte(uint8_t *byte) { return atomic_load_explicit((_Atomic uint8_t *)byte, memory_order_relaxed); }
static void flip(uint8_t *byte, unsigned bits) {
    atomic_fetch_xor_explicit((_Atomic uint8_t *)byte, (uint8_t)bits, memory_order_relaxed);
}
#else
static unsigned get_byte(uint8_t *byte) { return *byte; }
static void flip(uint8_t *byte, unsigned bits) { *byte ^= (uint8_t)bits; }
#endif

static unsigned read_packed(uint8_t *data, tg_size place, int bits) {
    uint8_t *byte = data + place / 8;
    const unsigned word = get_byte(byte) | (place % 8 + bits > 8 ? get_byte(byte + 1) << 8 : 0);
    return word >> place % 8 & ((1u << bits) - 1);
}

static void write_packed(uint8_t *data, tg_size place, int bits, uint64_t value) {
    const unsigned changed = (read_packed(data, place, bits) ^ (value & ((1u << bits) - 1))) << place % 8;
    flip(data + place / 8, changed);
    if (changed >> 8) flip(data + place / 8 + 1, changed >> 8);
}

/* Runs `statement` for each k, with `word` an unsigned type of the width. memcpy makes any alignment legal. */
#define EACH_WORD(bits, statement)                                                            \
    switch (bits) {                                                                           \
    case 8: for (tg_size k = 0; k < count; k++) { uint8_t word; statement; } return;          \
    case 16: for (tg_size k = 0; k < count; k++) { uint16_t word; statement; } return;        \
    case 32: for (tg_size k = 0; k < count; k++) { uint32_t word; statement; } return;        \
    case 64: for (tg_size k = 0; k < count; k++) { uint64_t word; statement; } return;        \
    }
#define AT(run, k) (run.data + run.first / 8 + k * (run.step / 8))

void tg_read_bits(tg_run run, tg_size count, tg_lane *lanes) {
    const int bits = tg_bits(run.dtype);
    EACH_WORD(bits, memcpy(&word, AT(run, k), sizeof word); lanes[k].u = word)
    for (tg_size k = 0; k < count; k++) lanes[k].u = read_packed(run.data, run.first + k * run.step, bits);
}

void tg_write_bits(tg_run run, tg_size count, const tg_lane *lanes) {
    const int bits = tg_bits(run.dtype);
    EACH_WORD(bits, word = lanes[k].u; memcpy(AT(run, k), &word, sizeof word))
    for (tg_size k = 0; k < count; k++) write_packed(run.data, run.first + k * run.step, bits, lanes[k].u);
}

void tg_move(tg_run to, tg_run from, tg_size count) {
    const int bits = tg_bits(to.dtype);
    if (bits >= 8 && to.step == bits && from.step == bits && count > 0) {
        memmove(AT(to, 0), AT(from, 0), (size_t)(count * bits / 8));
        return;
    }
    EACH_WORD(bits, memcpy(&word, AT(from, k), sizeof word); memcpy(AT(to, k), &word, sizeof word))
    for (tg_size k = 0; k < count; k++) {
        write_packed(to.data, to.first + k * to.step, bits, read_packed(from.data, from.first + k * from.step, bits));
    }
}

typedef union {
    uint32_t bits;
    float value;
} single;

void tg_read(tg_run run, tg_size count, tg_lane *lanes) {
    const tg_kind kind = tg_kind_of(run.dtype);
    const uint64_t sign = UINT64_C(1) << (tg_bits(run.dtype) - 1);
    tg_read_bits(run, count, lanes);
    if (kind == BOOLEAN) {
        for (tg_size k = 0; k < count; k++) lanes[k].u = lanes[k].u != 0;
    } else if (kind == SIGNED) {
        for (tg_size k = 0; k < count; k++) lanes[k].u = (lanes[k].u ^ sign) - sign;
    } else if (run.dtype == TG_FLOAT32) {
        for (tg_size k = 0; k < count; k++) lanes[k].f = (single){.bits = (uint32_t)lanes[k].u}.value;
    } else if (kind == FLOATING && run.dtype != TG_FLOAT64) {
        for (tg_size k = 0; k < count; k++) lanes[k].f = tg_decode_float(run.dtype, lanes[k].u);
    }
}

void tg_write(tg_run run, tg_size count, tg_lane *lanes) {
    if (run.dtype == TG_FLOAT32) {
        for (tg_size k = 0; k < count; k++) lanes[k].u = (single){.value = (float)lanes[k].f}.bits;
    } else if (tg_kind_of(run.dtype) == FLOATING && run.dtype != TG_FLOAT64) {
        for (tg_size k = 0; k < count; k++) lanes[k].u = tg_encode_float(run.dtype, lanes[k].f);
    }
    tg_write_bits(run, count, lanes);
}

/* C leaves a float past the range of int64 undefined. Here it gives the least integer, as on x86. */
static uint64_t truncated(double value, tg_dtype to) {
    if (to == TG_UINT64 && value >= 0x1p63) return value < 0x1p64 ? (uint64_t)value : 0;
    return (uint64_t)(fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN);
}

/* A wide integer must round to float32 once, and not first to float64. */
static double floated(tg_lane lane, tg_kind from, tg_dtype to) {
    if (to != TG_FLOAT32) return from == SIGNED ? (double)lane.i : (double)lane.u;
    return from == SIGNED ? (float)lane.i : (float)lane.u;
}

void tg_convert(tg_dtype to, tg_dtype from, tg_size count, tg_lane *lanes) {
    const tg_kind wanted = tg_kind_of(to), given = tg_kind_of(from);
    if (wanted == BOOLEAN) {
        for (tg_size k = 0; k < count; k++) lanes[k].u = given == FLOATING ? lanes[k].f != 0 : lanes[k].u != 0;
    } else if (wanted == FLOATING && given != FLOATING) {
        for (tg_size k = 0; k < count; k++) lanes[k].f = floated(lanes[k], given, to);
    } else if (wanted != FLOATING && given == FLOATING) {
        for (tg_size k = 0; k < count; k++) lanes[k].u = truncated(lanes[k].f, to);
    }
}

tg_run tg_constant(const tg_scalar *value, tg_dtype dtype, uint64_t *cell) {
    const tg_run run = {(uint8_t *)cell, 0, 0, dtype};
    tg_lane lane = value->is_real ? (tg_lane){.f = value->real} : (tg_lane){.i = value->integer};
    *cell = 0;
    tg_convert(dtype, value->is_real ? TG_FLOAT64 : TG_INT64, 1, &lane);
    tg_write(run, 1, &lane);
    return run;
}
