/* The exact search of one segment's detail codes, in one pass.
 *
 * Byte tables bound each code's product with the query from above, as they do for class codes. An item
 * whose bound reaches the k-th score gets its class score, and if it still can, its exact product.
 */
#include "kernel.h"

enum { AHEAD = 4096 };

/* For two bytes: [low half, high half][byte][value, twice over]. A byte past the last costs nothing. */
typedef uint8_t Costs[2][2][2 * 16];

typedef struct {
    const uint8_t *blocks; /* [block][byte][FAN]: `bytes` of points, the centre, and two of the scale */
    int64_t bytes;
    const int32_t *products; /* [byte][low half, high half][value] */
    const Costs *costs;      /* No product passes `top` less `step` times its costs. */
    int64_t top, step;
    const int64_t *centres; /* Each centre's product with the query. */
    /* The rest is ContentQuery.formula. */
    int64_t level, gain, shift, knee, steepness, class_factor, most_class_term;
} ContentProbe;

typedef void Adder(const Costs *costs, const uint8_t *block, int64_t bytes, uint16_t *restrict sums);

static void add_plain(const Costs *costs, const uint8_t *block, int64_t bytes, uint16_t *restrict sums) {
    memset(sums, 0, FAN * sizeof *sums);
    for (int64_t byte = 0; byte < bytes; byte++, block += FAN)
        for (int i = 0; i < FAN; i++)
            sums[i] +=
                costs[byte / 2][0][byte % 2][block[i] & 15] + costs[byte / 2][1][byte % 2][block[i] >> 4];
}

#if defined __x86_64__
/* A 16-bit lane holds two codes' costs, so `both` gathers the odd one's times 256 too. */
AVX2 INLINE void store_sums(__m256i both, __m256i odd, uint16_t *sums) {
    const __m256i even = _mm256_sub_epi16(both, _mm256_slli_epi16(odd, 8));
    const __m256i low = _mm256_unpacklo_epi16(even, odd), high = _mm256_unpackhi_epi16(even, odd);
    _mm256_storeu_si256((__m256i *)sums, _mm256_permute2x128_si256(low, high, 0x20));
    _mm256_storeu_si256((__m256i *)sums + 1, _mm256_permute2x128_si256(low, high, 0x31));
}

AVX2 static void add_avx2(const Costs *costs, const uint8_t *block, int64_t bytes, uint16_t *restrict sums) {
    __m256i both = {0}, odd = {0};
    for (int64_t byte = 0; byte < bytes; byte += 2, costs++, block += 2 * FAN) {
        __builtin_prefetch(block + AHEAD, 0, 2);
        for (int i = 0; i < 4; i++) {
            const __m256i halves = _mm256_and_si256(_mm256_srli_epi16(LOAD(block + i % 2 * FAN), i / 2 * 4),
                                                    _mm256_set1_epi8(15));
            const __m256i found = _mm256_shuffle_epi8(LOAD((*costs)[i / 2][i % 2]), halves);
            both = _mm256_add_epi16(both, found), odd = _mm256_add_epi16(odd, _mm256_srli_epi16(found, 8));
        }
    }
    store_sums(both, odd, sums);
}

AVX512 INLINE __m256i folded(__m512i sums) {
    return _mm256_add_epi16(_mm512_castsi512_si256(sums), _mm512_extracti64x4_epi64(sums, 1));
}

AVX512 static void add_avx512(const Costs *costs, const uint8_t *block, int64_t bytes,
                              uint16_t *restrict sums) {
    __m512i both = {0}, odd = {0};
    for (int64_t byte = 0; byte < bytes; byte += 2, costs++, block += 2 * FAN) {
        __builtin_prefetch(block + AHEAD, 0, 2);
        for (int half = 0; half < 2; half++) {
            const __m512i halves = _mm512_and_si512(_mm512_srli_epi16(_mm512_loadu_si512(block), 4 * half),
                                                    _mm512_set1_epi8(15));
            const __m512i found = _mm512_shuffle_epi8(_mm512_loadu_si512((*costs)[half]), halves);
            both = _mm512_add_epi16(both, found), odd = _mm512_add_epi16(odd, _mm512_srli_epi16(found, 8));
        }
    }
    store_sums(folded(both), folded(odd), sums);
}

static Adder *const ADDERS[] = {add_plain, add_avx2, add_avx512};
#elif defined __aarch64__
static void add_neon(const Costs *costs, const uint8_t *block, int64_t bytes, uint16_t *restrict sums) {
    uint16x8_t totals[4] = {0};
    for (int64_t byte = 0; byte < bytes; byte++, block += FAN)
        for (int v = 0; v < 4; v += 2) {
            const uint8x16_t x = vld1q_u8(block + 8 * v);
            const uint8x16_t low =
                vqtbl1q_u8(vld1q_u8(costs[byte / 2][0][byte % 2]), vandq_u8(x, vdupq_n_u8(15)));
            const uint8x16_t high = vqtbl1q_u8(vld1q_u8(costs[byte / 2][1][byte % 2]), vshrq_n_u8(x, 4));
            totals[v] = vaddq_u16(totals[v], vaddl_u8(vget_low_u8(low), vget_low_u8(high)));
            totals[v + 1] = vaddq_u16(totals[v + 1], vaddl_high_u8(low, high));
        }
    memcpy(sums, totals, sizeof totals);
}

static Adder *const ADDERS[] = {add_plain, add_neon};
#else
static Adder *const ADDERS[] = {add_plain};
#endif

INLINE int64_t content_score(const ContentProbe *c, const uint8_t *trailer, int64_t product) {
    const int64_t cosine = product * (trailer[FAN] | trailer[2 * FAN] << 8) + c->centres[trailer[0]];
    const int64_t linear = (cosine - c->level) * c->gain >> c->shift;
    return linear + (c->steepness - 1) * MAX(linear - c->knee, 0);
}

INLINE int64_t exact_product(const ContentProbe *c, const uint8_t *lane) {
    int64_t product = 0;
    for (const int32_t *t = c->products; t < c->products + 32 * c->bytes; t += 32, lane += FAN)
        product += t[*lane & 15] + t[16 + (*lane >> 4)];
    return product;
}

INLINE int is_better(const Hit *a, const Hit *b) {
    return a->score != b->score ? a->score > b->score : a->tie < b->tie;
}

/* The hits are a heap with the worst on top, which a better one replaces once there are k. */
static int64_t keep(Hit *hits, int64_t count, int64_t k, Hit hit) {
    int64_t hole = count < k ? count : 0;
    for (; count < k && hole && is_better(hits + (hole - 1) / 2, &hit); hole = (hole - 1) / 2)
        hits[hole] = hits[(hole - 1) / 2];
    for (int64_t child; count == k && (child = 2 * hole + 1) < k; hole = child) {
        child += child + 1 < k && is_better(hits + child, hits + child + 1);
        if (!is_better(&hit, hits + child)) break;
        hits[hole] = hits[child];
    }
    hits[hole] = hit;
    return MIN(count + 1, k);
}

/* Writes the best k hits of one of the plan's segments in no order, and returns their count.
 * `after` is the last hit of the page before, or null. No hit scores less than `least`. */
EXPORT int64_t search_details(const Plan *plan, int64_t number, const ContentProbe *probe,
                              const int16_t *weights, int64_t k, int64_t least, const Hit *after, Hit *hits) {
    const Segment *segment = plan->segments + number;
    const ContentProbe copy = *probe, *c = &copy;
    Adder *const add = ADDERS[plan->instructions];
    Probe classes;
    INSTRUCTIONS[plan->instructions].prepare(&classes, segment->axes, weights, 0);
    const int64_t most_term = MIN(classes.top * c->class_factor, c->most_class_term);
    int64_t count = 0, place = 0;
    for (int64_t first = 0; first < segment->items; first += FAN) {
        const int64_t end = MIN(first + FAN, segment->items);
        if (!any_passes(plan, segment, first, end)) continue;
        const uint8_t *block = c->blocks + first * (c->bytes + 3), *trailers = block + c->bytes * FAN;
        uint16_t sums[FAN];
        add(c->costs, block, c->bytes, sums);
        for (int lane = 0; lane < end - first; lane++) {
            const int64_t bound = content_score(c, trailers + lane, c->top - c->step * sums[lane]),
                          row = first + lane;
            if (bound + most_term < least || !passes(plan, segment, row)) continue;
            while (place + FAN < segment->distinct && segment->starts[place + FAN] <= row) place += FAN;
            while (segment->starts[place + 1] <= row) place++;
            const int32_t by_class = class_score(&classes, segment, place);
            const int64_t term = MIN(by_class * c->class_factor, c->most_class_term);
            if (bound + term < least) continue;
            const int64_t score = content_score(c, trailers + lane, exact_product(c, block + lane)) + term;
            const Hit hit = {score, segment->ties[row], number, row, segment->sources[row], by_class};
            if (score < least || (after && !is_better(after, &hit)) || (count == k && !is_better(&hit, hits)))
                continue;
            if ((count = keep(hits, count, k, hit)) == k) least = hits[0].score;
        }
    }
    return count;
}
