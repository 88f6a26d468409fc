/* Choosing a working set when the active variables are too many for one. */
#ifndef WM_VIOLATORS_H
#define WM_VIOLATORS_H

#include "runtime/select.h"
#include "smo/state.h"

/* Writes up to `size` variables to `members`, ascending, and returns how many. `recent` holds the last
 * n_recent members, newest first, and is updated likewise. */
size_t wm_choose_violators(wm_thread *self, const wm_state *state, size_t size, int32_t *recent,
                           size_t n_recent, int32_t *members);

/* Writes the positions of the ones among marks[0 .. n), ascending, and returns how many there are. */
size_t wm_list_marked(const uint8_t *marks, size_t n, int32_t *positions);

#endif
