/* Upper bounds on the scores of a node's children and of a leaf's codes, for each kind of processor.
 *
 * Let the axes be the columns q_k of Q, and let d_k be the Hamming distance from a code b to q_k.
 *
 * Weighted queries. Write the weights as w = Qa + r, for any whole numbers a. Since q_k . b = L - 2 d_k,
 *
 *     w . b  <=  sum_k a_k (L - 2 d_k) + sum_i |r_i|,
 *
 * and the box gives the d_k that makes each term greatest. Floats only choose a, so the bound is exact.
 *
 * Hamming queries. By the triangle inequality, the query is no nearer to b than its own distance to an
 * axis is to d_k.
 *
 * Neither bound assumes that the codes were trained, or that the axes are orthogonal. Those only make the
 * boxes small.
 *
 * Leaves. A code loses 2 |w_i| for each bit that disagrees with w's sign. Rounded down to bytes, the
 * losses of half a byte make a table that one vector instruction looks up for a whole leaf. The costs of
 * 64 bits are added in a byte, where a sum stops at 255. Both only lower a cost, so no hit is sieved out.
 * For a Hamming query nothing is rounded, and the lookup is a popcount.
 */
#include "kernel.h"

INLINE void prepare_tables(Probe *p, const int16_t *weights, int bits) {
    int32_t w[MOST_BITS];
    p->top = 0;
    for (int bit = 0; bit < 8 * p->bytes; bit++) p->top += abs(w[bit] = bit < bits ? weights[bit] : 0);
    /* An unrelated code loses `top` on average, and hits lose less. */
    p->step = p->top / (255 * ((p->bytes + 7) / 8)) + 1;
    /* A little under 1 / step, so that no cost is rounded up, unless nothing needs rounding. */
    const float per_step = p->step > 1 ? 0.9999f / p->step : 1;
    for (int half = 0; half < 2 * p->bytes; half++) {
        int32_t *losses = p->losses[half / 2][half % 2];
        memset(losses, 0, 16 * sizeof *losses);
        for (int bit = 0; bit < 4; bit++) {
            const int32_t weight = w[4 * half + bit], if_set = MAX(0, -2 * weight),
                          if_clear = MAX(0, 2 * weight);
            for (int value = 0; value < 16; value++) losses[value] += value & 8 >> bit ? if_set : if_clear;
        }
        uint8_t *costs = p->costs[half % 2][half / 2];
        for (int value = 0; value < 16; value++) costs[value] = MIN(255, (int32_t)(losses[value] * per_step));
        memcpy(costs + 16, costs, 16);
    }
}

INLINE void prepare_hamming(Probe *p, const Axes *axes, const int16_t *weights) {
    uint32_t code[MOST_BITS / 32] = {0};
    /* A byte's highest bit comes first in a code. */
    for (int bit = 0; bit < p->bits; bit++) ((uint8_t *)code)[bit / 8] |= (weights[bit] > 0) << (7 - bit % 8);
    for (int byte = 0; byte < p->bytes; byte++) memset(p->code[byte], ((uint8_t *)code)[byte], FAN);
    for (int k = 0; k < p->axes; k++) {
        const int32_t apart = distance(code, axes->codes + k * axes->words, axes->words);
        p->down[k] = apart >> p->shift, p->up[k] = (apart + (1 << p->shift) - 1) >> p->shift;
    }
}

INLINE void prepare_weighted(Probe *probe, const Axes *axes, const int16_t *weights) {
    const int bits = axes->bits, count = axes->count;
    float nearest[MOST_AXES] = {0}, total = 0;
    int32_t rest[MOST_BITS];
    for (int bit = 0; bit < bits; bit++) {
        rest[bit] = weights[bit];
        for (int k = 0; k < count; k++) nearest[k] += weights[bit] * axes->inverse[bit * count + k];
    }
    for (int k = 0; k < count; k++) total += __builtin_fabsf(nearest[k]) + 1;
    probe->base = probe->terms = 0;
    /* Where the sums could pass 32 bits, a stays zero. */
    for (int k = 0; k < count && total * bits < 1 << 28; k++) {
        const int32_t a = (int32_t)(nearest[k] + (nearest[k] < 0 ? -0.5f : 0.5f));
        if (!a) continue;
        for (int bit = 0; bit < bits; bit++) rest[bit] -= a * axes->signs[k * bits + bit];
        probe->base += a * bits;
        probe->factors[probe->terms] = -2 * a * (1 << axes->shift);
        probe->rows[probe->terms++] = FAN * (a > 0 ? k : count + k);
    }
    for (int bit = 0; bit < bits; bit++) probe->base += abs(rest[bit]);
}

INLINE void prepare(Probe *p, const Axes *axes, const int16_t *weights, int hamming) {
    p->bits = axes->bits, p->bytes = 4 * axes->words, p->axes = axes->count, p->shift = axes->shift;
    prepare_tables(p, weights, p->bits);
    if (hamming) prepare_hamming(p, axes, weights);
    else prepare_weighted(p, axes, weights);
}

INLINE uint32_t reaching(const int32_t *scores, int32_t least) {
    uint32_t mask = 0;
    for (int i = 0; i < FAN; i++) mask |= (uint32_t)(scores[i] >= least) << i;
    return mask;
}

static void prepare_plain(Probe *p, const Axes *axes, const int16_t *weights, int hamming) {
    prepare(p, axes, weights, hamming);
}

static uint32_t bound_weighted_plain(const Probe *p, const uint8_t *box, int32_t least,
                                     int32_t *restrict out) {
    for (int i = 0; i < FAN; i++) out[i] = p->base;
    for (int term = 0; term < p->terms; term++)
        for (int i = 0; i < FAN; i++) out[i] += p->factors[term] * box[p->rows[term] + i];
    return reaching(out, least);
}

static uint32_t bound_hamming_plain(const Probe *p, const uint8_t *box, int32_t least,
                                    int32_t *restrict out) {
    int16_t steps[FAN] = {0};
    for (int k = 0; k < p->axes; k++)
        for (int i = 0; i < FAN; i++) {
            const int16_t below = box[k * FAN + i] - p->up[k],
                          above = p->down[k] - box[(p->axes + k) * FAN + i];
            steps[i] = MAX(steps[i], MAX(below, above));
        }
    for (int i = 0; i < FAN; i++) out[i] = p->bits - (steps[i] << (p->shift + 1));
    return reaching(out, least);
}

/* Defines a Sieve from the function for one leaf. With its length fixed, a 64-bit query stays in registers.
 */
#define SIEVE(name, target, one_leaf)                                                                        \
    target INLINE uint32_t name##_of(const Probe *p, const uint8_t *node, uint32_t leaves, int32_t budget,   \
                                     uint32_t *restrict codes, int bytes) {                                  \
        uint32_t kept = 0;                                                                                   \
        for (; leaves; leaves &= leaves - 1) {                                                               \
            const int leaf = __builtin_ctz(leaves);                                                          \
            codes[leaf] = one_leaf(p, node + leaf * bytes * FAN, bytes, budget);                             \
            kept |= codes[leaf] ? leaves & -leaves : 0;                                                      \
        }                                                                                                    \
        return kept;                                                                                         \
    }                                                                                                        \
    target static uint32_t name(const Probe *p, const uint8_t *node, uint32_t leaves, int32_t budget,        \
                                uint32_t *restrict codes) {                                                  \
        return p->bytes == 8 ? name##_of(p, node, leaves, budget, codes, 8)                                  \
                             : name##_of(p, node, leaves, budget, codes, p->bytes);                          \
    }

INLINE uint32_t leaf_plain(const Probe *p, const uint8_t *leaf, int bytes, int32_t budget) {
    int32_t spent[FAN] = {0};
    for (int byte = 0; byte < bytes; byte++, leaf += FAN)
        for (int i = 0; i < FAN; i++)
            spent[i] -= p->costs[0][byte][leaf[i] >> 4] + p->costs[1][byte][leaf[i] & 15];
    return reaching(spent, -budget);
}
SIEVE(sieve_plain, , leaf_plain)

#ifdef __aarch64__
INLINE uint32_t leaf_neon(const Probe *p, const uint8_t *leaf, int bytes, int32_t budget) {
    const uint16x8_t lanes = {1, 2, 4, 8, 16, 32, 64, 128};
    uint16x8_t sums[4] = {0};
    for (int first = 0; first < bytes; first += 8)
        for (int v = 0; v < 4; v += 2) {
            uint8x16_t costs = {0};
            for (int byte = first; byte < MIN(first + 8, bytes); byte++) {
                const uint8x16_t x = vld1q_u8(leaf + byte * FAN + 8 * v);
                costs = vqaddq_u8(costs, vqtbl1q_u8(vld1q_u8(p->costs[0][byte]), vshrq_n_u8(x, 4)));
                costs =
                    vqaddq_u8(costs, vqtbl1q_u8(vld1q_u8(p->costs[1][byte]), vandq_u8(x, vdupq_n_u8(15))));
            }
            sums[v] = vaddw_u8(sums[v], vget_low_u8(costs)), sums[v + 1] = vaddw_high_u8(sums[v + 1], costs);
        }
    uint32_t mask = 0;
    for (int v = 0; v < 4; v++)
        mask |= (uint32_t)vaddvq_u16(vandq_u16(vcleq_u16(sums[v], vdupq_n_u16(budget)), lanes)) << 8 * v;
    return mask;
}
SIEVE(sieve_neon, , leaf_neon)
#endif

#ifdef __x86_64__
#include <cpuid.h>

AVX2 INLINE uint32_t stored_avx2(const __m256i *scores, int32_t least, int32_t *out) {
    uint32_t mask = 0;
    for (int v = 0; v < 4; v++) {
        const __m256i reached = _mm256_cmpgt_epi32(scores[v], _mm256_set1_epi32(least - 1));
        mask |= (uint32_t)_mm256_movemask_ps(_mm256_castsi256_ps(reached)) << 8 * v;
        _mm256_storeu_si256((__m256i *)out + v, scores[v]);
    }
    return mask;
}

AVX2 static void prepare_avx2(Probe *p, const Axes *axes, const int16_t *weights, int hamming) {
    prepare(p, axes, weights, hamming);
}

AVX2 INLINE __m256i widened(const uint8_t *eight) {
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)eight));
}

AVX2 static uint32_t bound_weighted_avx2(const Probe *p, const uint8_t *box, int32_t least,
                                         int32_t *restrict out) {
    __m256i sums[4];
    for (int v = 0; v < 4; v++) sums[v] = _mm256_set1_epi32(p->base);
    for (int term = 0; term < p->terms; term++) {
        const __m256i factor = _mm256_set1_epi32(p->factors[term]);
        for (int v = 0; v < 4; v++)
            sums[v] =
                _mm256_add_epi32(sums[v], _mm256_mullo_epi32(factor, widened(box + p->rows[term] + 8 * v)));
    }
    return stored_avx2(sums, least, out);
}

AVX2 static uint32_t bound_hamming_avx2(const Probe *p, const uint8_t *box, int32_t least,
                                        int32_t *restrict out) {
    __m256i most = _mm256_setzero_si256(), bounds[4];
    for (int k = 0; k < p->axes; k++) {
        const __m256i below = _mm256_subs_epu8(LOAD(box + k * FAN), _mm256_set1_epi8(p->up[k]));
        const __m256i above = _mm256_subs_epu8(_mm256_set1_epi8(p->down[k]), LOAD(box + (p->axes + k) * FAN));
        most = _mm256_max_epu8(most, _mm256_max_epu8(below, above));
    }
    uint8_t steps[FAN];
    _mm256_storeu_si256((__m256i *)steps, most);
    for (int v = 0; v < 4; v++)
        bounds[v] = _mm256_sub_epi32(_mm256_set1_epi32(p->bits),
                                     _mm256_slli_epi32(widened(steps + 8 * v), p->shift + 1));
    return stored_avx2(bounds, least, out);
}

AVX2 INLINE uint32_t leaf_avx2(const Probe *p, const uint8_t *leaf, int bytes, int32_t budget) {
    const __m256i half = _mm256_set1_epi8(15), most = _mm256_set1_epi16(budget), zero = {0};
    __m256i low = zero, high = zero;
    for (int first = 0; first < bytes; first += 8) {
        __m256i costs = zero;
        for (int byte = first; byte < MIN(first + 8, bytes); byte++) {
            const __m256i x = LOAD(leaf + byte * FAN);
            costs = _mm256_adds_epu8(
                costs,
                _mm256_adds_epu8(_mm256_shuffle_epi8(LOAD(p->costs[0][byte]),
                                                     _mm256_and_si256(_mm256_srli_epi16(x, 4), half)),
                                 _mm256_shuffle_epi8(LOAD(p->costs[1][byte]), _mm256_and_si256(x, half))));
        }
        low = _mm256_add_epi16(low, _mm256_unpacklo_epi8(costs, zero));
        high = _mm256_add_epi16(high, _mm256_unpackhi_epi8(costs, zero));
    }
    return ~_mm256_movemask_epi8(
        _mm256_packs_epi16(_mm256_cmpgt_epi16(low, most), _mm256_cmpgt_epi16(high, most)));
}
SIEVE(sieve_avx2, AVX2, leaf_avx2)

AVX512 static uint32_t bound_weighted_avx512(const Probe *p, const uint8_t *box, int32_t least,
                                             int32_t *restrict out) {
    uint32_t mask = 0;
    for (int lane = 0; lane < FAN; lane += 16) {
        __m512i sums = _mm512_set1_epi32(p->base);
        for (int term = 0; term < p->terms; term++) {
            const __m512i row =
                _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(box + p->rows[term] + lane)));
            sums = _mm512_add_epi32(sums, _mm512_mullo_epi32(row, _mm512_set1_epi32(p->factors[term])));
        }
        _mm512_storeu_si512(out + lane, sums);
        mask |= (uint32_t)_mm512_cmpge_epi32_mask(sums, _mm512_set1_epi32(least)) << lane;
    }
    return mask;
}

/* A register holds two bytes of each code. */
AVX512 INLINE uint32_t leaf_avx512(const Probe *p, const uint8_t *leaf, int bytes, int32_t budget,
                                   int hamming) {
    const __m512i half = _mm512_set1_epi8(15);
    __m512i sums = {0};
    for (int first = 0; first < bytes; first += 8) {
        __m512i costs = {0};
        for (int byte = first; byte < MIN(first + 8, bytes); byte += 2) {
            const __m512i x = _mm512_loadu_si512(leaf + byte * FAN);
            costs = _mm512_adds_epu8(
                costs, hamming ? _mm512_popcnt_epi8(_mm512_xor_si512(x, _mm512_loadu_si512(p->code[byte])))
                               : _mm512_adds_epu8(
                                     _mm512_shuffle_epi8(_mm512_loadu_si512(p->costs[0][byte]),
                                                         _mm512_and_si512(_mm512_srli_epi16(x, 4), half)),
                                     _mm512_shuffle_epi8(_mm512_loadu_si512(p->costs[1][byte]),
                                                         _mm512_and_si512(x, half))));
        }
        const __m256i folded =
            _mm256_adds_epu8(_mm512_castsi512_si256(costs), _mm512_extracti64x4_epi64(costs, 1));
        sums = _mm512_add_epi16(sums, _mm512_cvtepu8_epi16(folded));
    }
    /* Each bit that differs costs 2. */
    return _mm512_cmple_epi16_mask(sums, _mm512_set1_epi16(hamming ? budget / 2 : budget));
}
#define LOOKED_UP(...) leaf_avx512(__VA_ARGS__, 0)
#define COUNTED(...) leaf_avx512(__VA_ARGS__, 1)
SIEVE(sieve_weighted_avx512, AVX512, LOOKED_UP)
SIEVE(sieve_hamming_avx512, AVX512, COUNTED)
#endif

const Instructions INSTRUCTIONS[] = {
    {prepare_plain, {bound_weighted_plain, bound_hamming_plain}, {sieve_plain, sieve_plain}},
#if defined __x86_64__
    {prepare_avx2, {bound_weighted_avx2, bound_hamming_avx2}, {sieve_avx2, sieve_avx2}},
    {prepare_avx2,
     {bound_weighted_avx512, bound_hamming_avx2},
     {sieve_weighted_avx512, sieve_hamming_avx512}},
#elif defined __aarch64__
    {prepare_plain, {bound_weighted_plain, bound_hamming_plain}, {sieve_neon, sieve_neon}},
#endif
};

/* The last entry of INSTRUCTIONS that this processor runs, and whose registers the system saves. */
EXPORT int64_t best_instructions(void) {
#ifdef __x86_64__
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE) || !(c & bit_POPCNT)) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2) || (saved & 0x06) != 0x06) return 0;
    return (b & bit_AVX512F) && (b & bit_AVX512BW) && (c & bit_AVX512BITALG) && (saved & 0xE0) == 0xE0 ? 2
                                                                                                       : 1;
#else
    return sizeof INSTRUCTIONS / sizeof *INSTRUCTIONS - 1;
#endif
}
