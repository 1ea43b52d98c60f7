/* What the kernel's files share. The structures that Python fills are mirrored in library.py.
 *
 * A segment's distinct codes lie in leaves of FAN codes, under nodes of FAN children. Each child has a
 * box: the least and the greatest Hamming distance from its codes to each axis, which is a class code.
 */
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif
#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#if defined __x86_64__
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2,popcnt")))
#define AVX512 __attribute__((target("avx2,popcnt,avx512f,avx512bw,avx512bitalg")))
#define LOAD(at) _mm256_loadu_si256((const __m256i *)(at))
#elif defined __aarch64__
#include <arm_neon.h>
#endif

enum { FAN = 32, MOST_AXES = 128, MOST_BITS = 1024, MOST_LEVELS = 7 };

typedef struct {
    int64_t bits, words, count;
    int64_t shift;         /* Boxes hold distances in steps of 2^shift, so that they fit in a byte. */
    const uint32_t *codes; /* [axis][word] */
    const int16_t *signs;  /* [axis][bit], the same codes as +1 and -1 */
    const float *inverse;  /* [bit][axis], which takes weights to their nearest sum of axes */
} Axes;

typedef struct {
    const Axes *axes;
    int64_t items, distinct;
    const uint8_t *leaves;  /* [leaf][byte][FAN], with whole words */
    const uint8_t *boxes;   /* [node][least, greatest][axis][FAN], the lowest level first */
    const uint32_t *starts; /* Each code's first row. Its rows are in the order of their ties. */
    const uint64_t *ties;
    const uint32_t *by_tie;
    const uint32_t *sources;
    const int64_t *id_starts;
    const char *ids; /* Each ends in a zero byte. */
    const int64_t *pair_starts;
    const int32_t *pairs;
    const uint8_t *alive; /* Null if every row is. */
    /* The rest belongs to one search. */
    const uint8_t *wanted; /* For each pair of a field's name and value, whether the filter takes it. */
    int64_t first;         /* The rows of all the segments before this one. */
    int64_t revision;      /* Which of a query's sets of weights scores these codes. */
} Segment;

typedef struct {
    const Segment *segments;
    int64_t count;
    const int32_t *owners; /* For each source, its owner's number, or -1 to leave it out. Null takes all. */
    int64_t owner_count;
    int64_t conditions; /* The number of fields in the filter. */
    int64_t sparse; /* Few items pass, so a leaf's items are tested before its codes are scored exactly. */
    int64_t instructions;
} Plan;

typedef struct {
    int64_t score;
    uint64_t tie;
    uint32_t segment, row, source;
    int32_t by_class; /* Only where the detail code was compared. */
} Hit;

/* One query, ready for the segments that have one set of axes and one revision. */
typedef struct {
    int32_t bits, bytes, axes, shift;
    /* A code scores `top`, less a loss for each half of each byte. Costs are losses in whole steps. */
    int32_t top, step, losses[MOST_BITS / 8][2][16];
    _Alignas(64) uint8_t costs[2][MOST_BITS / 8][2 * 16];
    /* A Hamming query: each byte for each lane, and its steps from each axis, rounded down and up. */
    uint8_t code[MOST_BITS / 8][FAN], down[MOST_AXES], up[MOST_AXES];
    /* A weighted query: a bound is `base` plus each factor times one row of the box. */
    int32_t base, terms, factors[MOST_AXES], rows[MOST_AXES];
} Probe;

/* Writes the bounds of a node's children, and returns a bit for each that reaches `least`. */
typedef uint32_t Bounder(const Probe *, const uint8_t *box, int32_t least, int32_t *restrict bounds);
/* For each of these leaves of a node, writes a bit for each code whose costs may be within the budget.
 * Returns the leaves that have any. */
typedef uint32_t Sieve(const Probe *, const uint8_t *node, uint32_t leaves, int32_t budget,
                       uint32_t *restrict codes);

typedef struct {
    void (*prepare)(Probe *, const Axes *, const int16_t *weights, int hamming);
    Bounder *bound[2]; /* Weighted, then Hamming. */
    Sieve *sieve[2];
} Instructions;

extern const Instructions INSTRUCTIONS[];

INLINE int32_t distance(const uint32_t *a, const uint32_t *b, int64_t words) {
    int32_t apart = 0;
    for (int64_t word = 0; word < words; word++) apart += __builtin_popcount(a[word] ^ b[word]);
    return apart;
}

INLINE int64_t parents(int64_t children) { return (children + FAN - 1) / FAN; }

INLINE int passes(const Plan *plan, const Segment *segment, int64_t row) {
    if ((segment->alive && !segment->alive[row]) || (plan->owners && plan->owners[segment->sources[row]] < 0))
        return 0;
    int64_t met = 0;
    if (plan->conditions)
        for (int64_t at = segment->pair_starts[row]; at < segment->pair_starts[row + 1]; at++)
            met += segment->wanted[segment->pairs[at]];
    return met == plan->conditions;
}

INLINE int any_passes(const Plan *plan, const Segment *segment, int64_t row, int64_t end) {
    while (row < end && !passes(plan, segment, row)) row++;
    return row < end;
}

INLINE int32_t class_score(const Probe *p, const Segment *segment, uint64_t place) {
    const uint8_t *lane = segment->leaves + place / FAN * FAN * p->bytes + place % FAN;
    int32_t score = p->top;
    for (int byte = 0; byte < p->bytes; byte++, lane += FAN)
        score -= p->losses[byte][0][*lane >> 4] + p->losses[byte][1][*lane & 15];
    return score;
}
