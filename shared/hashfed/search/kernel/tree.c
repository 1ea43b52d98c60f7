/* Puts like codes side by side, and finds the boxes of their leaves and nodes. */
#include "kernel.h"

enum { SAMPLE = 64 };

typedef struct {
    int64_t axes, values;
    uint8_t *points; /* [code][axis]: its distance in steps, rounded down */
    uint32_t *spare;
} Builder;

static int64_t widest_axis(const Builder *builder, const uint32_t *order, int64_t count) {
    int32_t sums[MOST_AXES] = {0}, squares[MOST_AXES] = {0};
    const int64_t taken = MIN(count, SAMPLE + MIN(count / 64, 16 * SAMPLE));
    for (int64_t i = 0; i < taken; i++) {
        const uint8_t *point = builder->points + order[i * count / taken] * builder->axes;
        for (int64_t k = 0; k < builder->axes; k++) sums[k] += point[k], squares[k] += point[k] * point[k];
    }
    int64_t best = 0, widest = -1;
    for (int64_t k = 0; k < builder->axes; k++) {
        const int64_t spread = taken * squares[k] - (int64_t)sums[k] * sums[k];
        if (spread > widest) best = k, widest = spread;
    }
    return best;
}

/* Sorts along the widest axis, and returns a cut whose sides have distant means. It is Otsu's, with less
 * weight on equal sides, because few codes are near any one class code. */
static __attribute__((noinline)) int64_t sorted_and_cut(const Builder *builder, uint32_t *order,
                                                        int64_t count) {
    const uint8_t *values = builder->points + widest_axis(builder, order, count);
    int64_t places[256], total = 0, before = 0, sum = 0, cut = count / 2;
    memset(places, 0, builder->values * sizeof *places);
    for (int64_t i = 0; i < count; i++) places[values[order[i] * builder->axes]]++;
    for (int64_t value = 0; value < builder->values; value++) total += value * places[value];
    double best = 0;
    for (int64_t value = 0; value < builder->values; value++) {
        const int64_t here = places[value];
        if (here && before) {
            const double gap = (double)sum * count - (double)total * before;
            const double sides = (double)before * (count - before);
            const double gain = gap * gap * gap * gap / (sides * sides * sides);
            if (gain > best) best = gain, cut = before;
        }
        places[value] = before, before += here, sum += value * here;
    }
    for (int64_t i = 0; i < count; i++) builder->spare[places[values[order[i] * builder->axes]]++] = order[i];
    memcpy(order, builder->spare, count * sizeof *order);
    return cut;
}

static void arrange(const Builder *builder, uint32_t *order, int64_t count) {
    while (count > FAN) {
        /* Cuts fall between the lowest nodes, then between leaves, and never so near an end as to be slow. */
        const int64_t unit = count > 8 * FAN * FAN ? FAN * FAN : FAN, units = (count - 1) / unit;
        const int64_t wanted = (sorted_and_cut(builder, order, count) + unit / 2) / unit;
        const int64_t cut = unit * MIN(MAX(wanted, 1 + units / 64), units - units / 64);
        arrange(builder, order, cut);
        order += cut, count -= cut;
    }
}

/* Fills `order` with the numbers of the distinct codes [code][word], and `boxes`. Returns 0 without memory.
 */
EXPORT int64_t build_tree(const Axes *axes, const uint32_t *codes, int64_t count, uint32_t *order,
                          uint8_t *boxes) {
    const int64_t n = axes->count, size = 2 * n * FAN;
    Builder builder = {n, (axes->bits >> axes->shift) + 1, malloc(count * n), malloc(count * sizeof *order)};
    const int has_memory = builder.points && builder.spare;
    for (int64_t i = 0; has_memory && i < count; i++) {
        order[i] = i;
        for (int64_t k = 0; k < n; k++)
            builder.points[i * n + k] =
                distance(codes + i * axes->words, axes->codes + k * axes->words, axes->words) >> axes->shift;
    }
    if (has_memory) arrange(&builder, order, count);
    for (int64_t leaf = 0; has_memory && leaf < parents(count); leaf++) {
        uint8_t least[MOST_AXES], most[MOST_AXES] = {0}, *box = boxes + leaf / FAN * size + leaf % FAN;
        memset(least, 255, n);
        for (int64_t i = leaf * FAN; i < MIN(count, (leaf + 1) * FAN); i++) {
            const uint8_t *point = builder.points + order[i] * n;
            for (int64_t k = 0; k < n; k++)
                least[k] = MIN(least[k], point[k]), most[k] = MAX(most[k], point[k]);
        }
        for (int64_t k = 0; k < n; k++)
            box[k * FAN] = least[k], box[(n + k) * FAN] = most[k] + (axes->shift > 0);
    }
    for (int64_t children = parents(count); has_memory && children > FAN; children = parents(children)) {
        uint8_t *above = boxes + parents(children) * size;
        for (int64_t node = 0; node < parents(children); node++)
            for (int64_t row = 0; row < 2 * n; row++) {
                const uint8_t *values = boxes + node * size + row * FAN;
                uint8_t edge = values[0];
                for (int64_t i = 1; i < MIN(FAN, children - node * FAN); i++)
                    edge = row < n ? MIN(edge, values[i]) : MAX(edge, values[i]);
                above[node / FAN * size + row * FAN + node % FAN] = edge;
            }
        boxes = above;
    }
    free(builder.points), free(builder.spare);
    return has_memory;
}
