/* Draws the loss chart. */
#include "apps/lm/train/chart.h"

#include "formats/atomic_file.h"

#include <math.h>

enum { WIDTH = 800, HEIGHT = 440, LEFT = 64, RIGHT = WIDTH - 32, TOP = 48, BOTTOM = HEIGHT - 52 };

static const struct {
    const char *label, *colour;
    double width;
} styles[CURVE_KINDS] = {
    [CURVE_BATCH] = {"batch", "#b4c6dc", 1},
    [CURVE_TRAIN] = {"train", "#1f66b5", 2},
    [CURVE_VAL] = {"val", "#d9622b", 2},
};

typedef struct {
    double low, step;
    int steps;
} axis;

void chart_add(chart *picture, curve_kind kind, double iter, double loss)
{
    curve *line = &picture->curves[kind];
    if (!(fabs(loss) < 1e30))
        return;
    bool joins_last = line->count && line->points[line->count - 1].count < ldexp(1, line->halvings);
    if (!joins_last && line->count == CURVE_POINTS) {
        for (size_t i = 0; i < CURVE_POINTS / 2; i++) {
            line->points[i].iter_sum =
                line->points[2 * i].iter_sum + line->points[2 * i + 1].iter_sum;
            line->points[i].loss_sum =
                line->points[2 * i].loss_sum + line->points[2 * i + 1].loss_sum;
            line->points[i].count = line->points[2 * i].count + line->points[2 * i + 1].count;
        }
        line->count /= 2;
        line->halvings++;
    }
    if (!joins_last)
        line->points[line->count++] = (curve_point){0};
    curve_point *last = &line->points[line->count - 1];
    *last = (curve_point){last->iter_sum + iter, last->loss_sum + loss, last->count + 1};
}

/* Ticks at 1, 2 or 5 times a power of ten. */
static axis axis_over(double low, double high, double least_step)
{
    double rough = fmax(fmax((high - low) / 8, least_step), fabs(high) * 1e-6);
    double step = pow(10, floor(log10(rough)));
    if (step < rough)
        step *= 2 * step >= rough ? 2 : 5 + 5 * (5 * step < rough);
    low = floor(low / step) * step;
    return (axis){low, step, (int)fmax(1, ceil((high - low) / step))};
}

static void fit_axes(const chart *picture, axis *across, axis *up)
{
    double first = INFINITY;
    double last = 0;
    double least = INFINITY;
    double most = 0;
    for (const curve *line = picture->curves; line < picture->curves + CURVE_KINDS; line++) {
        for (const curve_point *point = line->points; point < line->points + line->count; point++) {
            first = fmin(first, point->iter_sum / point->count);
            last = fmax(last, point->iter_sum / point->count);
            least = fmin(least, point->loss_sum / point->count);
            most = fmax(most, point->loss_sum / point->count);
        }
    }
    *across = axis_over(fmin(first, last), last, 1);
    *up = axis_over(fmin(least, most), most, 1e-3);
}

static double place(axis along, double value, double from, double to)
{
    return from + (to - from) * (value - along.low) / (along.step * along.steps);
}

static void draw_axes(FILE *svg, axis across, axis up)
{
    for (int i = 0; i <= up.steps; i++) {
        double loss = up.low + i * up.step;
        double y = place(up, loss, BOTTOM, TOP);
        fprintf(svg, "<path d='M%d %.1fH%d' stroke='#e6e8eb'/>", LEFT, y, RIGHT);
        fprintf(svg, "<text x='%d' y='%.1f' text-anchor='end'>%g</text>\n", LEFT - 8, y + 4, loss);
    }
    for (int i = 0; i <= across.steps; i++) {
        double iter = across.low + i * across.step;
        fprintf(svg, "<text x='%.1f' y='%d' text-anchor='middle'>%.0f</text>\n",
                place(across, iter, LEFT, RIGHT), BOTTOM + 20, iter);
    }
    fprintf(svg, "<text x='%d' y='%d' text-anchor='middle'>iteration</text>\n", (LEFT + RIGHT) / 2,
            HEIGHT - 10);
    fprintf(svg, "<text x='%d' y='28' font-size='16' font-weight='600'>Loss</text>\n", LEFT);
}

static void draw_curve(FILE *svg, const curve *line, int kind, axis across, axis up)
{
    fprintf(svg,
            "<polyline fill='none' stroke-linejoin='round' stroke='%s' stroke-width='%g' points='",
            styles[kind].colour, styles[kind].width);
    double loss = 0;
    for (const curve_point *point = line->points; point < line->points + line->count; point++) {
        loss = point->loss_sum / point->count;
        fprintf(svg, "%.1f,%.1f ", place(across, point->iter_sum / point->count, LEFT, RIGHT),
                place(up, loss, BOTTOM, TOP));
    }
    int x = RIGHT - 124 * (CURVE_KINDS - kind) + 24;
    fprintf(svg, "'/>\n<path d='M%d 24h16' stroke='%s' stroke-width='3'/>", x, styles[kind].colour);
    fprintf(svg, "<text x='%d' y='28'>%s %.4f</text>\n", x + 22, styles[kind].label, loss);
}

static void draw(const chart *picture, FILE *svg)
{
    axis across;
    axis up;
    fit_axes(picture, &across, &up);
    fprintf(svg,
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' font-family='sans-serif' "
            "font-size='13' fill='#3b4048'>\n<rect width='100%%' height='100%%' fill='white'/>\n",
            WIDTH, HEIGHT);
    draw_axes(svg, across, up);
    for (int kind = 0; kind < CURVE_KINDS; kind++)
        if (picture->curves[kind].count)
            draw_curve(svg, &picture->curves[kind], kind, across, up);
    fputs("</svg>\n", svg);
}

bool chart_write(const chart *picture, const char *path, error_slot *error)
{
    arena memory = {.error = error};
    atomic_file file;
    if (atomic_file_begin(&file, path, &memory))
        draw(picture, file.stream);
    file.expendable = true;
    bool written = atomic_file_end(&file);
    arena_release(&memory);
    return written;
}
