/* Compiles the scalar code of ops.def three times: for f32, for f64 and for integers. */
#include "core/evaluate.h"

#include "core/random.h"

#include <math.h>

#define BY_WIDTH(function, x) _Generic((x), float : function##f, default : function)
#define real_abs(x) BY_WIDTH(fabs, x)(x)
#define real_floor(x) BY_WIDTH(floor, x)(x)
#define real_round(x) BY_WIDTH(rint, x)(x)
#define real_exp(x) BY_WIDTH(exp, x)(x)
#define real_expm1(x) BY_WIDTH(expm1, x)(x)
#define real_log(x) BY_WIDTH(log, x)(x)
#define real_log1p(x) BY_WIDTH(log1p, x)(x)
#define real_sqrt(x) BY_WIDTH(sqrt, x)(x)
#define real_rsqrt(x) (1 / real_sqrt(x))
#define real_sin(x) BY_WIDTH(sin, x)(x)
#define real_cos(x) BY_WIDTH(cos, x)(x)
#define real_tanh(x) BY_WIDTH(tanh, x)(x)
#define real_erf(x) BY_WIDTH(erf, x)(x)
#define real_normal_cdf(x) (erfc(-M_SQRT1_2 * (x)) / 2)
#define real_gelu_slope(x) (real_normal_cdf(x) + 0.3989422804014327 * (x)*exp(-0.5 * (x) * (x)))
#define real_pow(x, y) BY_WIDTH(pow, x)(x, y)
#define real_atan2(x, y) BY_WIDTH(atan2, x)(x, y)

static double real_mod(double a, double b)
{
    double rest = fmod(a, b);
    return (rest < 0 && b > 0) || (rest > 0 && b < 0) ? rest + b : rest;
}

static double real_maximum(double a, double b)
{
    return isnan(a) || a > b ? a : b;
}

static double real_minimum(double a, double b)
{
    return isnan(a) || a < b ? a : b;
}

static int64_t wrap_add(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

static int64_t wrap_sub(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a - (uint64_t)b);
}

static int64_t wrap_mul(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

static int64_t floor_mod(int64_t a, int64_t b)
{
    int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    return (rest < 0 && b > 0) || (rest > 0 && b < 0) ? rest + b : rest;
}

static int64_t floor_div(int64_t a, int64_t b)
{
    if (b == 0 || b == -1)
        return b ? wrap_sub(0, a) : 0;
    return (a / b) - (floor_mod(a, b) != a % b);
}

static int64_t wrap_pow(int64_t base, int64_t exponent)
{
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    int64_t power = 1;
    for (int bit = 63; bit >= 0; bit--)
        power = wrap_mul(wrap_mul(power, power), (uint64_t)exponent >> bit & 1 ? base : 1);
    return power;
}

static int64_t shift_left(int64_t a, int64_t count)
{
    return (uint64_t)count < 64 ? (int64_t)((uint64_t)a << count) : 0;
}

static int64_t shift_right(int64_t a, int64_t count)
{
    return a >> ((uint64_t)count < 64 ? count : 63);
}

#define NONE 0
/* NOLINTBEGIN(bugprone-branch-clone,bugprone-narrowing-conversions,readability-function-*) */
#define OP(id, name, class, inputs, rule, attributes, autocast, cost, real_code, integer_code)     \
    case OP_##id:                                                                                  \
        return real_code;

static float in_f32(op_kind op, float a, float b, float c)
{
    switch (op) {
#include "core/ops.def"
    default:
        return 0;
    }
}

static double in_f64(op_kind op, double a, double b, double c)
{
    switch (op) {
#include "core/ops.def" /* NOLINT(readability-duplicate-include) */
    default:
        return 0;
    }
}

#undef OP
#define OP(id, name, class, inputs, rule, attributes, autocast, cost, real_code, integer_code)     \
    case OP_##id:                                                                                  \
        return integer_code;

static int64_t in_i64(op_kind op, int64_t a, int64_t b, int64_t c)
{
    switch (op) {
#include "core/ops.def" /* NOLINT(readability-duplicate-include) */
    default:
        return 0;
    }
}
/* NOLINTEND(bugprone-branch-clone,bugprone-narrowing-conversions,readability-function-*) */

bool op_compares(op_kind op)
{
    return op == OP_EQUAL || op == OP_LESS || op == OP_LESS_EQUAL;
}

scalar op_evaluate(op_kind op, reel_dtype dtype, const scalar *operands)
{
    bool reduces = op_table[op].class == CLASS_REDUCTION;
    scalar a = operands[0];
    scalar b = reduces || op_table[op].inputs > 1 ? operands[1] : a;
    scalar c = op_table[op].inputs > 2 ? operands[2] : a;
    if (!dtype_is_real(dtype)) {
        scalar result = {.integer = in_i64(op, a.integer, b.integer, c.integer)};
        return scalar_cast(result, REEL_I64, dtype);
    }
    if (op == OP_WHERE)
        a.real = (double)a.integer;
    double result = dtype == REEL_F64 ? in_f64(op, a.real, b.real, c.real)
                                      : in_f32(op, (float)a.real, (float)b.real, (float)c.real);
    return scalar_cast((scalar){.real = result}, REEL_F64, op_compares(op) ? REEL_BOOL : dtype);
}

scalar op_identity(op_kind op, reel_dtype dtype)
{
    double identity = op == OP_PRODUCT;
    if (op == OP_MAX || op == OP_MIN)
        identity = op == OP_MAX ? -INFINITY : INFINITY;
    if (op == OP_MAX && dtype == REEL_BOOL)
        identity = 0;
    return scalar_cast((scalar){.real = identity}, REEL_F64, dtype);
}

scalar constant_operand(const node *constant)
{
    reel_dtype dtype = constant->dtype;
    return scalar_cast(constant->is.constant.value, dtype,
                       constant->is.constant.weak ? dtype_computed(dtype) : dtype);
}

scalar constant_element(const node *constant)
{
    return scalar_cast(constant->is.constant.value, constant->dtype, constant->dtype);
}

bool node_is_constant(const node *x, double value)
{
    if (x->op != OP_CONSTANT)
        return false;
    double own = scalar_cast(constant_operand(x), x->dtype, REEL_F64).real;
    return own == value && !signbit(own) == !signbit(value);
}

bool node_is_logistic(const node *op)
{
    if (op->op != OP_DIV || !node_is_constant(op->in[0], 1) || op->in[1]->op != OP_ADD)
        return false;
    node *const *terms = op->in[1]->in;
    return (terms[0]->op == OP_EXP && node_is_constant(terms[1], 1)) ||
           (node_is_constant(terms[0], 1) && terms[1]->op == OP_EXP);
}
