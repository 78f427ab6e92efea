/* What each op does to lanes. Floats are worked in double, so each result rounds as if it had been exact. */
#include "portable.h"

/* A row of a table: `field` of each lane becomes `value`, which is in terms of x and y. */
#define ROW(op, field, value)                    \
    case op:                                     \
        for (tg_size k = 0; k < count; k++) {    \
            const tg_lane x = a[k], y = b[k];    \
            (void)y;                             \
            a[k].field = (value);                \
        }                                        \
        return true;

static bool on_floats(tg_op op, tg_size count, tg_lane *a, const tg_lane *b) {
    switch (op) {
        ROW(TG_NEG, f, -x.f)
        ROW(TG_ABS, f, fabs(x.f))
        ROW(TG_FLOOR, f, floor(x.f))
        ROW(TG_ROUND, f, rint(x.f))
        ROW(TG_SQRT, f, sqrt(x.f))
        ROW(TG_EXP, f, exp(x.f))
        ROW(TG_LOG, f, log(x.f))
        ROW(TG_ERF, f, erf(x.f))
        ROW(TG_TANH, f, tanh(x.f))
        ROW(TG_SIN, f, sin(x.f))
        ROW(TG_COS, f, cos(x.f))
        ROW(TG_ATAN, f, atan(x.f))
        ROW(TG_ADD, f, x.f + y.f)
        ROW(TG_SUB, f, x.f - y.f)
        ROW(TG_MUL, f, x.f * y.f)
        ROW(TG_DIV, f, x.f / y.f)
        ROW(TG_REM, f, fmod(x.f, y.f))
        ROW(TG_POW, f, pow(x.f, y.f))
        ROW(TG_MIN, f, x.f < y.f || isnan(x.f) ? x.f : y.f)
        ROW(TG_MAX, f, x.f > y.f || isnan(x.f) ? x.f : y.f)
        ROW(TG_EQ, u, x.f == y.f)
        ROW(TG_LT, u, x.f < y.f)
        ROW(TG_LE, u, x.f <= y.f)
    default: return false;
    }
}

static uint64_t power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
    return result;
}

/* Unsigned arithmetic wraps, so it also serves for whatever the sign makes no difference to. */
static bool on_unsigned(tg_op op, tg_size count, tg_lane *a, const tg_lane *b) {
    switch (op) {
        ROW(TG_NEG, u, -x.u)
        ROW(TG_ABS, u, x.u)
        ROW(TG_NOT, u, ~x.u)
        ROW(TG_ADD, u, x.u + y.u)
        ROW(TG_SUB, u, x.u - y.u)
        ROW(TG_MUL, u, x.u * y.u)
        ROW(TG_DIV, u, y.u ? x.u / y.u : 0)
        ROW(TG_REM, u, y.u ? x.u % y.u : 0)
        ROW(TG_POW, u, power(x.u, y.u))
        ROW(TG_MIN, u, x.u < y.u ? x.u : y.u)
        ROW(TG_MAX, u, x.u > y.u ? x.u : y.u)
        ROW(TG_AND, u, x.u & y.u)
        ROW(TG_OR, u, x.u | y.u)
        ROW(TG_XOR, u, x.u ^ y.u)
        ROW(TG_SHL, u, y.u < 64 ? x.u << y.u : 0)
        ROW(TG_SHR, u, y.u < 64 ? x.u >> y.u : 0)
        ROW(TG_EQ, u, x.u == y.u)
        ROW(TG_LT, u, x.u < y.u)
        ROW(TG_LE, u, x.u <= y.u)
    default: return false;
    }
}

static bool on_signed(tg_op op, tg_size count, tg_lane *a, const tg_lane *b) {
    switch (op) {
        ROW(TG_ABS, u, x.i < 0 ? -x.u : x.u)
        ROW(TG_DIV, u, y.i == 0 ? 0 : y.i == -1 ? -x.u : (uint64_t)(x.i / y.i))
        ROW(TG_REM, i, y.i == 0 || y.i == -1 ? 0 : x.i % y.i)
        ROW(TG_POW, u, y.i >= 0 ? power(x.u, y.u) : x.i == 1 || x.i == -1 ? power(x.u, y.u & 1) : 0)
        ROW(TG_MIN, i, x.i < y.i ? x.i : y.i)
        ROW(TG_MAX, i, x.i > y.i ? x.i : y.i)
        ROW(TG_SHR, i, x.i >> (y.u < 64 ? y.u : 63))
        ROW(TG_LT, u, x.i < y.i)
        ROW(TG_LE, u, x.i <= y.i)
    default: return on_unsigned(op, count, a, b);
    }
}

static bool on_booleans(tg_op op, tg_size count, tg_lane *a, const tg_lane *b) {
    switch (op) {
        ROW(TG_NOT, u, !x.u)
    default: return on_unsigned(op, count, a, b);
    }
}

void tg_apply(tg_op op, tg_dtype dtype, tg_size count, tg_lane *a, const tg_lane *b) {
    static bool (*const tables[])(tg_op, tg_size, tg_lane *, const tg_lane *) = {
        [BOOLEAN] = on_booleans, [SIGNED] = on_signed, [UNSIGNED] = on_unsigned, [FLOATING] = on_floats};
    if (!tables[tg_kind_of(dtype)](op, count, a, b)) tg_fault("op %d is not defined on type %d", op, dtype);
}
