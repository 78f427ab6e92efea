/* What keeps generated code short. It is all in terms of tg.h, and needs no porting. */
#ifndef TG_SHORTHAND_H
#define TG_SHORTHAND_H

#include <math.h>

#include "tg.h"

#define SIZES(...) ((const tg_size[]){__VA_ARGS__})
#define SHAPE(...) ((tg_shape){sizeof SIZES(__VA_ARGS__) / sizeof(tg_size), SIZES(__VA_ARGS__)})
#define SCALAR ((tg_shape){0, NULL})
#define BOX(...) (&(const tg_box){__VA_ARGS__})
#define TENSORS(...) ((const tg_tile[]){__VA_ARGS__})

#define REAL(value) (&(const tg_scalar){.is_real = true, .real = (value)})
#define INTEGER(value) (&(const tg_scalar){.integer = (value)})
#define NO_FILL NULL

/* Each of these points to a descriptor that lasts as long as the enclosing block. */
#define PART(tier, address, dtype, shape, valid) TENSORS(tg_tile_at(core, tier, address, dtype, shape, valid))
#define TILE(tier, address, dtype, shape) PART(tier, address, dtype, shape, shape)
#define VIEW(source, box, shape) TENSORS(tg_view(source, box, shape))
#define RESHAPE(source, shape) TENSORS(tg_reshape(source, shape))
#define WEIGHT(address, dtype, shape) TENSORS(tg_weight(host, address, dtype, shape))
#define ARENA(address, dtype, shape) TENSORS(tg_arena(host, address, dtype, shape))

#define TG_REQUIRE(condition) ((condition) ? (void)0 : tg_fault("the sizes of the inputs break %s", #condition))

static inline tg_size tg_min(tg_size a, tg_size b) { return a < b ? a : b; }
static inline tg_size tg_max(tg_size a, tg_size b) { return a > b ? a : b; }

/* Sizes divide downwards, and by zero give zero, so that those of empty tensors stay defined. */
static inline tg_size tg_div(tg_size a, tg_size b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }
static inline tg_size tg_mod(tg_size a, tg_size b) { return b ? a - tg_div(a, b) * b : 0; }

#endif
