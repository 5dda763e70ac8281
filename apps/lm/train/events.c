/* Writes Event messages of Protocol Buffers, each framed as a TFRecord. */
#include "apps/lm/train/events.h"

#include <string.h>
#include <time.h>

enum { MOST_TAG_BYTES = 64 };

/* A field starts with its number, shifted over the kind of its value. */
enum { VARINT = 0, FIXED_64 = 1, DELIMITED = 2, FIXED_32 = 5 };
enum {
    EVENT_WALL_TIME = 1 << 3 | FIXED_64,
    EVENT_STEP = 2 << 3 | VARINT,
    EVENT_FILE_VERSION = 3 << 3 | DELIMITED,
    EVENT_SUMMARY = 5 << 3 | DELIMITED,
    EVENT_SESSION_LOG = 7 << 3 | DELIMITED,
    SUMMARY_VALUE = 1 << 3 | DELIMITED,
    VALUE_TAG = 1 << 3 | DELIMITED,
    VALUE_NUMBER = 2 << 3 | FIXED_32,
    SESSION_STATUS = 1 << 3 | VARINT,
};
enum { STATUS_START = 1 };

typedef struct {
    unsigned char bytes[2 * MOST_TAG_BYTES];
    size_t size;
} message;

static void put_varint(message *to, uint64_t number)
{
    for (; number > 0x7f; number >>= 7)
        to->bytes[to->size++] = (unsigned char)(number | 0x80);
    to->bytes[to->size++] = (unsigned char)number;
}

/* Numbers of a fixed size are little-endian, as they are in memory. */
static void put_field(message *to, unsigned field, const void *bytes, size_t size)
{
    put_varint(to, field);
    if ((field & 7) == DELIMITED)
        put_varint(to, size);
    memcpy(to->bytes + to->size, bytes, size);
    to->size += size;
}

/* CRC-32C, rotated and offset. */
static uint32_t checksum(const void *data, size_t size)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const unsigned char *)data)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78U : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xa282ead8U;
}

static bool write_checked(FILE *to, const void *data, size_t size)
{
    uint32_t sum = checksum(data, size);
    return fwrite(data, size, 1, to) == 1 && fwrite(&sum, sizeof sum, 1, to) == 1;
}

static bool write_event(FILE *to, int64_t step, unsigned field, const void *content, size_t size)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    message event = {0};
    put_field(&event, EVENT_WALL_TIME, &seconds, sizeof seconds);
    put_varint(&event, EVENT_STEP);
    put_varint(&event, (uint64_t)step);
    put_field(&event, field, content, size);
    uint64_t length = event.size;
    return write_checked(to, &length, sizeof length) && write_checked(to, event.bytes, event.size);
}

bool events_begin(FILE *to, int64_t first_step)
{
    static const char version[] = "brain.Event:2";
    static const unsigned char start[] = {SESSION_STATUS, STATUS_START};
    return write_event(to, 0, EVENT_FILE_VERSION, version, strlen(version)) &&
           write_event(to, first_step, EVENT_SESSION_LOG, start, sizeof start);
}

bool events_add(FILE *to, int64_t step, const char *tag, float value)
{
    message point = {0};
    message summary = {0};
    put_field(&point, VALUE_TAG, tag, strnlen(tag, MOST_TAG_BYTES));
    put_field(&point, VALUE_NUMBER, &value, sizeof value);
    put_field(&summary, SUMMARY_VALUE, point.bytes, point.size);
    return write_event(to, step, EVENT_SUMMARY, summary.bytes, summary.size);
}
