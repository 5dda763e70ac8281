/* Reading the option values that both programs take. Each parser is false for a wrong text. */
#pragma once

#include <reel/reel.h>

#define MODE_NAMES "eager, no-graph, default (or reduce-overhead) or max-autotune"
bool parse_mode(const char *text, reel_mode *mode);
const char *mode_name(reel_mode mode);

#define PRECISION_NAMES "f32, bf16, f16 or fp8 (or float32, bfloat16, float16 or float8)"
bool parse_precision(const char *text, reel_dtype *precision);
const char *precision_name(reel_dtype precision);

#define SHARDING_NAMES "none, all or machine"
bool parse_sharding(const char *text, reel_sharding *sharding);

#define STORAGE_NAMES "declared, bf16, 8bit or 4bit"
bool parse_storage(const char *text, reel_storage *storage);

/* "1048576", "512MiB", "2.5GiB", "3GB": a number, with an optional binary or decimal unit. */
bool parse_bytes(const char *text, size_t *bytes);
