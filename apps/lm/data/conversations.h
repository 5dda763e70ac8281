/* The forms in which records hold conversations. */
#pragma once

#include "apps/lm/template/chat.h"

typedef struct {
    conversation chat;
    bool *is_learnt; /* for each message */
} dialogue;

bool record_is_conversation(const json_t *record);
/* Gives any of them the form that chat templates read. The result lies in `scratch`. */
bool conversation_read(pool *scratch, json_t *record, dialogue *result);
