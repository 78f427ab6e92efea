/* The floats that C has no type for. */
#include "portable.h"

typedef enum {
    IEEE,          /* infinities and NaNs take the top exponent */
    ONE_NAN,       /* no infinities; NaN is all ones */
    UNSIGNED_ZERO, /* no infinities; NaN is where negative zero would be */
    ALL_FINITE,    /* it saturates */
} family;

typedef struct {
    int exponent_bits, mantissa_bits, bias;
    family family;
} format;

static const format formats[TG_DTYPES] = {
    [TG_FLOAT4_E2M1FN] = {2, 1, 1, ALL_FINITE},
    [TG_FLOAT6_E2M3FN] = {2, 3, 1, ALL_FINITE},
    [TG_FLOAT6_E3M2FN] = {3, 2, 3, ALL_FINITE},
    [TG_FLOAT8_E4M3FN] = {4, 3, 7, ONE_NAN},
    [TG_FLOAT8_E4M3FNUZ] = {4, 3, 8, UNSIGNED_ZERO},
    [TG_FLOAT8_E5M2] = {5, 2, 15, IEEE},
    [TG_FLOAT8_E5M2FNUZ] = {5, 2, 16, UNSIGNED_ZERO},
    [TG_BFLOAT16] = {8, 7, 127, IEEE},
    [TG_FLOAT16] = {5, 10, 15, IEEE},
};

static double power_of_two(int exponent) { return (tg_lane){.u = (uint64_t)(exponent + 1023) << 52}.f; }
static uint64_t sign_bit(const format *f) { return UINT64_C(1) << (f->exponent_bits + f->mantissa_bits); }
static uint64_t infinity(const format *f) { return sign_bit(f) - (UINT64_C(1) << f->mantissa_bits); }

static uint64_t greatest(const format *f) {
    return f->family == IEEE ? infinity(f) - 1 : sign_bit(f) - (f->family == ONE_NAN ? 2 : 1);
}

double tg_decode_float(tg_dtype dtype, uint64_t bits) {
    if (dtype == TG_FLOAT8_E8M0FNU) return bits == 255 ? NAN : power_of_two((int)bits - 127);
    const format *f = &formats[dtype];
    const uint64_t magnitude = bits & (sign_bit(f) - 1), one = UINT64_C(1) << f->mantissa_bits;
    const double sign = bits & sign_bit(f) ? -1 : 1;
    if (f->family == UNSIGNED_ZERO && bits == sign_bit(f)) return NAN;
    if (magnitude > greatest(f)) return f->family == IEEE && magnitude == infinity(f) ? sign * INFINITY : NAN;
    const int exponent = (int)(magnitude >> f->mantissa_bits);
    const int64_t mantissa = (int64_t)(exponent ? one + magnitude % one : magnitude);
    return sign * (double)mantissa * power_of_two((exponent ? exponent : 1) - f->bias - f->mantissa_bits);
}

/* The bits of the nearest magnitude, as if the exponent had no upper limit. */
static uint64_t nearest(const format *f, double size) {
    const int own = (int)((tg_lane){.f = size}.u >> 52) - 1023;
    const int exponent = (int)tg_max(own, 1 - f->bias);
    const double steps = rint(size * power_of_two(f->mantissa_bits - exponent));
    return ((uint64_t)(exponent + f->bias - 1) << f->mantissa_bits) + (uint64_t)steps;
}

/* A bare exponent: it has no sign and no zero, and halves round up. */
static uint64_t encode_e8m0(double value) {
    if (!(value > 0 && value < 0x1.8p127)) return 255;
    if (value < 0x1p-127) return 0;
    return (((tg_lane){.f = value}.u + (UINT64_C(1) << 51)) >> 52) - 1023 + 127;
}

uint64_t tg_encode_float(tg_dtype dtype, double value) {
    if (dtype == TG_FLOAT8_E8M0FNU) return encode_e8m0(value);
    const format *f = &formats[dtype];
    const uint64_t sign = signbit(value) ? sign_bit(f) : 0;
    const uint64_t magnitude = fabs(value) < 0x1p200 ? nearest(f, fabs(value)) : UINT64_MAX;
    if (magnitude <= greatest(f)) return f->family == UNSIGNED_ZERO && !magnitude ? 0 : sign | magnitude;
    switch (f->family) {
    case IEEE: return sign | infinity(f) | (isnan(value) ? UINT64_C(1) << (f->mantissa_bits - 1) : 0);
    case ONE_NAN: return sign | (sign_bit(f) - 1);
    case UNSIGNED_ZERO: return sign_bit(f);
    default: return isnan(value) ? sign_bit(f) : sign | greatest(f);
    }
}
