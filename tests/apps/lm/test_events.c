/* TensorBoard's event files, against the bytes of one that TensorBoard has read. */
#include "tests/apps/fixture.h"

#include "apps/lm/train/events.h"

/* A record is its length, that length's checksum, the time, the rest, and a last checksum. */
enum { HEAD_BYTES = 13, TIME_BYTES = 8, CHECKSUM_BYTES = 4 };

#define ASSERT_RECORD(at, head, rest) assert_record(at, head, rest, sizeof(rest) - 1)

static const unsigned char *assert_record(const unsigned char *at, const char *head,
                                          const char *rest, size_t size)
{
    assert_memory_equal(at, head, HEAD_BYTES);
    assert_memory_equal(at + HEAD_BYTES + TIME_BYTES, rest, size);
    return at + HEAD_BYTES + TIME_BYTES + size + CHECKSUM_BYTES;
}

static void a_file_has_its_version_its_start_and_its_points(void **state)
{
    FILE *file = fopen("events", "wb");
    assert_true(events_begin(file, 2) && events_add(file, 3, "train_loss", 4.08657694F));
    assert_int_equal(fclose(file), 0);
    span written = read_bytes(*state, "events");
    const unsigned char *at = written.bytes;
    at = ASSERT_RECORD(at, "\x1a\0\0\0\0\0\0\0\x12\x9b\xd8\x2d\x09", "\x10\0\x1a\rbrain.Event:2");
    at = ASSERT_RECORD(at, "\x0f\0\0\0\0\0\0\0\x6d\x53\x2b\x09\x09", "\x10\x02\x3a\x02\x08\x01");
    at = ASSERT_RECORD(at, "\x20\0\0\0\0\0\0\0\x29\xed\xa9\x50\x09",
                       "\x10\x03\x2a\x13\x0a\x11\x0a\x0atrain_loss\x15\x3d\xc5\x82\x40");
    assert_ptr_equal(at, written.bytes + written.size);
}

int main(void)
{
    const struct CMUnitTest tests[] = {IN_FOLDER(a_file_has_its_version_its_start_and_its_points)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
