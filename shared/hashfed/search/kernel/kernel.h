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
    int64_t score;
    uint64_t tie;
    uint32_t segment, row, source, unused;
} Hit;

/* One query, ready for the segments that have one set of axes and one revision. */
typedef struct {
    int32_t bits, bytes, axes, shift;
    /* A code scores `top`, less a loss for each half of each byte. Costs are losses in steps, rounded down.
     */
    int32_t top, step, losses[MOST_BITS / 8][2][16];
    _Alignas(64) uint8_t costs[2][MOST_BITS / 8][2 * 16];
    /* A Hamming query: each byte for each lane, and its distance to each axis in steps, rounded down and up.
     */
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
