/* Finds and reads a segment's rows. */
#include "kernel.h"

/* For each key, in this order, the live row that has it, or -1. */
EXPORT void find_rows(const Segment *segment, int64_t count, const int64_t *order, const uint64_t *ties,
                      const uint32_t *sources, const int64_t *id_starts, const char *ids, int64_t *rows) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t key = order[i];
        int64_t low = 0, high = segment->items;
        while (low < high) {
            const int64_t middle = (low + high) / 2;
            if (segment->ties[segment->by_tie[middle]] < ties[key]) low = middle + 1;
            else high = middle;
        }
        rows[key] = -1;
        for (; low < segment->items && segment->ties[segment->by_tie[low]] == ties[key]; low++) {
            const uint32_t row = segment->by_tie[low];
            if ((!segment->alive || segment->alive[row]) && segment->sources[row] == sources[key] &&
                !strcmp(segment->ids + segment->id_starts[row], ids + id_starts[key]))
                rows[key] = row;
        }
    }
}

/* Copies these rows of a ragged array, whose values have `size` bytes, end to end. */
EXPORT void take_ragged(const int64_t *starts, const char *values, int64_t size, const int64_t *rows,
                        int64_t count, char *out) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t length = size * (starts[rows[i] + 1] - starts[rows[i]]);
        memcpy(out, values + size * starts[rows[i]], length);
        out += length;
    }
}

/* Copies the hits' ids end to end, if `room` bytes hold them, and returns their length. */
EXPORT int64_t read_ids(const Segment *segments, const Hit *hits, int64_t count, char *out, int64_t room) {
    int64_t total = 0;
    for (const Hit *hit = hits; hit < hits + count; hit++) {
        const int64_t *start = segments[hit->segment].id_starts + hit->row;
        __builtin_prefetch(segments[hit->segment].ids + start[0]);
        total += start[1] - start[0];
    }
    for (const Hit *hit = hits; hit < hits + count && total <= room; hit++) {
        const int64_t *start = segments[hit->segment].id_starts + hit->row;
        memcpy(out, segments[hit->segment].ids + start[0], start[1] - start[0]);
        out += start[1] - start[0];
    }
    return total;
}

/* Writes the hits' codes as [hit][byte]. */
EXPORT void read_codes(const Segment *segments, const Hit *hits, int64_t count, uint8_t *out) {
    for (const Hit *hit = hits; hit < hits + count; hit++) {
        const Segment *segment = segments + hit->segment;
        const int64_t bytes = segment->axes->bits / 8, size = segment->axes->words * 4 * FAN;
        int64_t place = 0;
        for (int64_t left = segment->distinct; left > 1; left -= left / 2)
            place += segment->starts[place + left / 2] <= hit->row ? left / 2 : 0;
        for (int64_t byte = 0; byte < bytes; byte++)
            *out++ = segment->leaves[place / FAN * size + byte * FAN + place % FAN];
    }
}
