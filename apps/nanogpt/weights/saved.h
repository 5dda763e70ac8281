/* A model that some file holds: this program's checkpoint, nanoGPT's ckpt.pt, or a Hugging Face
 * GPT-2. Opening one reads no weights, and gives NULL on failure. */
#ifndef NANOGPT_SAVED_H
#define NANOGPT_SAVED_H

#include "apps/lm/models/gpt.h"
#include "tokenizer/tokenizer.h"
#include "weights/tensor.h"

#define CHECKPOINT_NAME "ckpt.safetensors"
/* Where an interrupted run goes while CHECKPOINT_NAME has to stay the best model. */
#define LATEST_NAME "latest.safetensors"
#define PYTORCH_NAME "ckpt.pt"

typedef enum { FORMAT_REEL, FORMAT_NANOGPT, FORMAT_HUGGING_FACE } saved_format;

/* What a checkpoint says besides its tensors. */
typedef struct {
    gpt_config config;
    const tokenizer *tokenizer; /* NULL if none is known */
    int64_t iter_num;
    double best_val_loss;
    json_t *settings; /* of the run that wrote it, or NULL */
} model_facts;

typedef struct {
    saved_format format;
    const char *path;
    model_facts facts;
    /* The tensors are in safetensors files, or else in a PyTorch archive. */
    reel_context *reader;
    reel_file **files;
    size_t file_count;
    zip_archive archive;
    const py_value *state_dict, *optimizer;
} saved_model;

/* The checkpoint in `folder`; with `latest`, an interrupted run's if there is one. */
saved_model *saved_open_checkpoint(pool *memory, const char *folder, bool latest);
/* A hub name, a Hugging Face folder, or a folder with a checkpoint. */
saved_model *saved_open_pretrained(pool *memory, const char *model);
/* One of those two, as init_from says. */
saved_model *saved_open_chosen(pool *memory, const char *init_from, const char *out_dir);
/* The model's own tokenizer, else GPT-2's if that fits. */
const tokenizer *saved_tokenizer(pool *memory, const saved_model *saved);

/* Reads the parameter of this nanoGPT name. Of the position table it takes the first rows. */
bool saved_read(const saved_model *saved, const char *name, reel_shape shape, float *values);
/* Sets the parameters that the context has declared. */
bool saved_load_weights(const saved_model *saved, reel_context *ctx);
/* Sets the optimizer's and the random state too, as far as the format has them. */
bool saved_load_all(const saved_model *saved, reel_context *ctx);

/* With several ranks all call it. */
bool checkpoint_write(reel_context *ctx, const char *path, const model_facts *facts);

/* Refuses sizes that make no model, naming the key. */
bool gpt_config_check(const gpt_config *config);
/* Whether `transformers` stores this parameter transposed. */
bool is_transposed_in_hugging_face(const char *name);

#endif
