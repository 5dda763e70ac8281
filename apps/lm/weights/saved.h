/* A model that files hold. Opening one, which each format does in its own way, reads no weights. */
#pragma once

#include "apps/lm/models/gpt_files.h"
#include "apps/lm/tokenizer/tokenizer.h"
#include "apps/lm/weights/tensor_store.h"

/* The model that adapters adapt. */
typedef struct {
    const char *name; /* as the user gave it */
    /* For a model of `transformers`, whose weights a checkpoint leaves out: the folder that had
     * them, and a hash that tells them from others. Otherwise NULL. */
    const char *folder, *fingerprint;
} base_model;

/* What a checkpoint says besides its tensors. */
typedef struct {
    model_config config;
    const tokenizer *tokenizer; /* NULL if none is at hand */
    /* Where to get it then: a name on the hub, or NULL for GPT-2's, as nanoGPT assumes. */
    const char *tokenizer_home;
    json_t *generation; /* the model's generation_config.json, or NULL */
    base_model base;
    int64_t iter_num;
    double best_val_loss;
    json_t *settings; /* of the run that wrote it, or NULL */
} model_facts;

typedef struct saved_model saved_model;
struct saved_model {
    const char *path;
    model_facts facts;
    tensor_store tensors;
    const saved_model *frozen; /* has all weights but the adapters; NULL if `tensors` has them */
    bool transposes;           /* its linear layers are laid out as in `transformers` */
    /* What becomes of a tensor that is no parameter of the model. */
    enum { EXTRAS_ARE_STATE, EXTRAS_ARE_NAMED, EXTRAS_ARE_REFUSED } extras;
    /* Sets the weights and all the state of training that the format has. NULL if it has none. */
    bool (*resume)(const saved_model *saved, reel_context *ctx);
    bool fixes_optimizer; /* its betas and weight decay override those of a resuming run */
    const void *file;     /* for `resume` */
};

saved_model *saved_new(pool *memory, const char *path);

/* Gives the model a head of its own if the files hold one that differs from the table of tokens. */
bool saved_settle_head(saved_model *saved);

/* The dtype that all the weights are stored in if that has 16 bits, and otherwise f32. */
reel_dtype saved_dtype(const saved_model *saved);

/* The model's own tokenizer, else GPT-2's if that fits. */
const tokenizer *saved_tokenizer(pool *memory, const saved_model *saved);

/* Adds the tokens at which the model's files say that generating stops. */
void saved_list_stops(const saved_model *saved, token_list *stops);

/* Reads a parameter, laid out as the model has it and in its dtype. Of the position table it takes
 * the first rows. */
bool saved_read(const saved_model *saved, const reel_tensor_info *parameter, void *values);
/* Reads a tensor of floats that must have this shape and be finite. */
bool read_floats(const stored_tensor *tensor, reel_shape shape, float *values, error_slot *error);
/* Deals with the tensors that are not among the variables which the context has declared. */
bool saved_check_extras(const saved_model *saved, reel_context *ctx);
/* Sets the parameters that the context has declared, but for adapters that are new to the model. */
bool saved_load_weights(const saved_model *saved, reel_context *ctx);
