/* The exact search: the most promising nodes first, until no bound reaches the score of the k-th hit. */
#include "kernel.h"

/* A score, a tie and a row among all segments, in one number. The lowest is the best hit. */
typedef unsigned __int128 Key;
enum { TOP_SCORE = (1 << 30) + 1, ORDERED_NODES = 2 };

INLINE Key key_of(int64_t score, uint64_t tie, uint32_t row) {
    return (Key)(uint32_t)(TOP_SCORE - score) << 96 | (Key)tie << 32 | row;
}
INLINE int64_t score_of(Key key) { return TOP_SCORE - (int64_t)(key >> 96); }

typedef struct {
    const Plan *plan;
    int64_t k, hamming, kept, capacity;
    int32_t least, budget; /* The lowest score of a hit, and the greatest cost that can reach it. */
    Key after, limit;      /* A hit lies between these. */
    Key *keys;
    const int32_t *rooms; /* For each owner, the most hits that it may give. Null for no limits. */
    Key *owner_limits;
    int32_t *given;
    uint64_t *queue; /* A heap of the nodes to visit. */
    Probe probe;
} Search;

/* Without branches, since the comparisons are as good as random. The keys differ. */
static int64_t partition(Key *keys, int64_t count) {
    const int64_t chosen = (uint64_t)(keys[0] >> 32) * 0x9E3779B97F4A7C15u >> 32, last = count - 1;
    const Key pivot = keys[chosen * (uint64_t)count >> 32];
    keys[chosen * (uint64_t)count >> 32] = keys[last];
    int64_t below = 0;
    for (int64_t i = 0; i < last; i++) {
        const Key key = keys[i];
        keys[i] = keys[below], keys[below] = key;
        below += key < pivot;
    }
    keys[last] = keys[below], keys[below] = pivot;
    return below;
}

/* Puts the places from `first` up to `end` in order, with every lower key before them. */
static void sort_part(Key *keys, int64_t count, int64_t first, int64_t end) {
    while (count > 1 && end > 0 && first < count) {
        const int64_t middle = partition(keys, count);
        sort_part(keys, middle, first, end);
        keys += middle + 1, count -= middle + 1, first -= middle + 1, end -= middle + 1;
    }
}

static const Segment *segment_of(const Plan *plan, Key key) {
    const Segment *segment = plan->segments;
    for (int64_t left = plan->count; left > 1; left -= left / 2)
        segment += segment[left / 2].first <= (uint32_t)key ? left / 2 : 0;
    return segment;
}

static void set_least(Search *s, int32_t least) {
    s->least = least, s->budget = MIN(MAX(s->probe.top - least, 0) / s->probe.step, INT16_MAX);
}

/* Keeps the best k keys that their owners have room for, and narrows the search to what beats them. */
static void settle(Search *s) {
    if (s->rooms) {
        sort_part(s->keys, s->kept, 0, s->kept);
        memset(s->given, 0, s->plan->owner_count * sizeof *s->given);
        int64_t kept = 0;
        for (int64_t i = 0; i < s->kept; i++) {
            const Segment *segment = segment_of(s->plan, s->keys[i]);
            const int32_t owner = s->plan->owners[segment->sources[(uint32_t)s->keys[i] - segment->first]];
            if (++s->given[owner] <= s->rooms[owner]) s->keys[kept++] = s->keys[i];
            if (s->given[owner] == s->rooms[owner]) s->owner_limits[owner] = s->keys[i];
        }
        s->kept = kept;
    } else {
        sort_part(s->keys, s->kept, s->k - 1, s->k);
    }
    s->capacity = s->k + s->k / 2 + 1;
    if (s->kept >= s->k) s->kept = s->k, s->limit = s->keys[s->k - 1], set_least(s, score_of(s->limit));
}

static void take_items(Search *s, const Segment *segment, int64_t place, int32_t score) {
    int64_t row = segment->starts[place];
    const int64_t end = segment->starts[place + 1];
    /* A page begins in the middle of a code's long list of items without reading through it. */
    if (score >= score_of(s->after))
        for (int64_t high = end; row < high;) {
            const int64_t middle = (row + high) / 2;
            if (key_of(score, segment->ties[middle], 0) <= s->after) row = middle + 1;
            else high = middle;
        }
    for (; row < end; row++) {
        const Key key = key_of(score, segment->ties[row], segment->first + row);
        if (key >= s->limit) return;
        if (!passes(s->plan, segment, row)) continue;
        if (s->rooms && key >= s->owner_limits[s->plan->owners[segment->sources[row]]]) continue;
        s->keys[s->kept++] = key;
        if (s->kept >= s->capacity) settle(s);
    }
}

INLINE int highest(const int32_t *values, uint32_t mask) {
    int best = __builtin_ctz(mask);
    for (; mask; mask &= mask - 1)
        best = values[__builtin_ctz(mask)] > values[best] ? __builtin_ctz(mask) : best;
    return best;
}

static void scan_leaf(Search *s, const Segment *segment, int64_t leaf, uint32_t codes) {
    if (s->plan->sparse &&
        !any_passes(s->plan, segment, segment->starts[leaf * FAN], segment->starts[(leaf + 1) * FAN]))
        return;
    for (; codes; codes &= codes - 1) {
        const int64_t place = leaf * FAN + __builtin_ctz(codes);
        const int32_t score = class_score(&s->probe, segment, place);
        if (score >= s->least) take_items(s, segment, place, score);
    }
}

/* The first nodes' leaves are taken one by one, best first, so that `least` rises early. */
static void scan_leaves(Search *s, const Segment *segment, int64_t node, const int32_t *bounds,
                        uint32_t leaves, int ordered) {
    Sieve *const sieve = INSTRUCTIONS[s->plan->instructions].sieve[s->hamming];
    const uint8_t *const first = segment->leaves + node * FAN * FAN * s->probe.bytes;
    uint32_t codes[FAN];
    while (leaves) {
        const int best = ordered ? highest(bounds, leaves) : 0;
        if (ordered && bounds[best] < s->least) return;
        const uint32_t taken = ordered ? 1u << best : leaves;
        leaves ^= taken;
        for (uint32_t left = sieve(&s->probe, first, taken, s->budget, codes); left; left &= left - 1) {
            const int child = __builtin_ctz(left);
            if (bounds[child] >= s->least) scan_leaf(s, segment, node * FAN + child, codes[child]);
        }
    }
}

static void push(uint64_t *heap, int64_t size, uint64_t entry) {
    for (; size && entry < heap[(size - 1) / 2]; size = (size - 1) / 2) heap[size] = heap[(size - 1) / 2];
    heap[size] = entry;
}

static uint64_t pop(uint64_t *heap, int64_t size) {
    const uint64_t top = heap[0];
    int64_t hole = 0;
    for (int64_t child = 1; child < size - 1; child = 2 * hole + 1) {
        child += heap[child + 1] < heap[child];
        heap[hole] = heap[child], hole = child;
    }
    push(heap, hole, heap[size - 1]);
    return top;
}

static void scan_segment(Search *s, const Segment *segment) {
    Bounder *const bound = INSTRUCTIONS[s->plan->instructions].bound[s->hamming];
    /* Nodes are numbered level after level. Those of level n have children[n] children in all. */
    int64_t children[MOST_LEVELS] = {parents(segment->distinct)}, firsts[MOST_LEVELS] = {0}, top = 0;
    for (; children[top] > FAN; top++)
        children[top + 1] = parents(children[top]), firsts[top + 1] = firsts[top] + children[top + 1];
    const int64_t size = 2 * FAN * s->probe.axes;
    int64_t waiting = 0, visited = 0;
    push(s->queue, waiting++, firsts[top]);
    while (waiting) {
        const uint64_t entry = pop(s->queue, waiting--);
        if (TOP_SCORE - (int64_t)(entry >> 32) < s->least) return;
        int level = 0;
        while (level < top && (uint32_t)entry >= firsts[level + 1]) level++;
        const int64_t node = (uint32_t)entry - firsts[level];
        /* The next node's boxes are fetched meanwhile. Most weighted queries read only their first half. */
        for (int64_t at = 0; waiting && at < (s->hamming ? size : size / 2); at += 64)
            __builtin_prefetch(segment->boxes + (uint32_t)s->queue[0] * size + at, 0, 2);
        int32_t bounds[FAN];
        uint32_t mask = bound(&s->probe, segment->boxes + (uint32_t)entry * size, s->least, bounds);
        mask &= ~0u >> (FAN - MIN(FAN, children[level] - node * FAN));
        if (!level) scan_leaves(s, segment, node, bounds, mask, visited++ < ORDERED_NODES);
        for (; level && mask; mask &= mask - 1) {
            const int child = __builtin_ctz(mask);
            const uint64_t rank = TOP_SCORE - (int64_t)bounds[child];
            push(s->queue, waiting++, rank << 32 | (firsts[level - 1] + node * FAN + child));
        }
    }
}

static int64_t search_one(Search *s, const int16_t *weights, int64_t revision_size, Hit *hits) {
    const Plan *plan = s->plan;
    const Segment *prepared = NULL;
    for (const Segment *segment = plan->segments; segment < plan->segments + plan->count; segment++) {
        if (!prepared || prepared->axes != segment->axes || prepared->revision != segment->revision)
            INSTRUCTIONS[plan->instructions].prepare(&s->probe, segment->axes,
                                                     weights + segment->revision * revision_size, s->hamming);
        prepared = segment;
        set_least(s, s->least);
        scan_segment(s, segment);
    }
    if (s->rooms) settle(s);
    sort_part(s->keys, s->kept, 0, s->k);
    for (int64_t i = 0; i < MIN(s->kept, s->k); i++) {
        const Segment *segment = segment_of(plan, s->keys[i]);
        const uint32_t row = (uint32_t)s->keys[i] - segment->first;
        __builtin_prefetch(segment->id_starts + row);
        hits[i] = (Hit){
            score_of(s->keys[i]), s->keys[i] >> 32, segment - plan->segments, row, segment->sources[row], 0};
    }
    return MIN(s->kept, s->k);
}

/* Writes each query's best k hits, one query after another, and their counts. Returns 0 without memory.
 *
 * `weights` are [revision][query][bit]. `after` holds a score and a tie for each query, and `rooms` is
 * [query][owner]; either may be null. No hit scores less than `least`.
 */
EXPORT int64_t search(const Plan *plan, const int16_t *weights, int64_t queries, int64_t hamming, int64_t k,
                      int64_t least, const int64_t *after, const int32_t *rooms, Hit *hits, int64_t *counts) {
    int64_t nodes = 0;
    for (int64_t i = 0; i < plan->count; i++)
        nodes = MAX(nodes, plan->segments[i].distinct / (FAN * FAN / 2) + MOST_LEVELS);
    const int64_t owners = rooms ? plan->owner_count : 0, keys = k + k / 2 + 1,
                  bits = plan->segments->axes->bits;
    Search state, *s = &state;
    s->keys = malloc((keys + owners) * sizeof(Key) + nodes * sizeof(uint64_t) + owners * sizeof(int32_t));
    if (!s->keys) return 0;
    s->plan = plan, s->hamming = hamming;
    s->owner_limits = s->keys + keys;
    s->queue = (uint64_t *)(s->owner_limits + owners), s->given = (int32_t *)(s->queue + nodes);
    for (int64_t query = 0; query < queries; query++) {
        s->rooms = rooms ? rooms + query * owners : NULL;
        int64_t room = rooms ? 0 : k;
        for (int64_t owner = 0; owner < owners; owner++)
            room += s->rooms[owner], s->owner_limits[owner] = s->rooms[owner] ? ~(Key)0 : 0;
        s->capacity = s->k = MIN(k, room), s->kept = 0, s->least = least, s->limit = ~(Key)0;
        s->after = after ? key_of(after[2 * query], after[2 * query + 1], ~0u) : 0;
        counts[query] = s->k ? search_one(s, weights + query * bits, queries * bits, hits) : 0;
        hits += counts[query];
    }
    free(s->keys);
    return 1;
}
