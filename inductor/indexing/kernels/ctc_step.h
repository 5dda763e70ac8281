/* One step of the recursion of OP_CTC_PATHS, for both devices.
 *
 * Parameters:
 *     chance                     the type of every operand, which holds logarithms
 *     FRAMES, SEQUENCES, STATES  the shape of a->emissions and a->paths; a->starts and a->skips
 *                                have the last two axes. All are dense. */

/* Writes the paths that reach one state, from those of the frame before. */
INLINE void advance(const arguments *a, i64 frame, i64 sequence, i64 state)
{
    const chance never = -F32_INFINITY;
    const i64 place = sequence * STATES + state, before = (frame - 1) * SEQUENCES * STATES + place;
    if (frame == 0) {
        a->paths[place] = a->starts[place];
        return;
    }
    const chance stays = a->paths[before] + a->emissions[before];
    const chance moves = state > 0 ? a->paths[before - 1] + a->emissions[before - 1] : never;
    const chance skips =
        state > 1 ? a->paths[before - 2] + a->emissions[before - 2] + a->skips[place] : never;
    const chance largest = real_maximum(stays, real_maximum(moves, skips));
    const chance shift = largest == never ? 0 : largest;
    const chance sum = real_exp(stays - shift) + real_exp(moves - shift) + real_exp(skips - shift);
    a->paths[before + SEQUENCES * STATES] = shift + real_log(sum);
}
