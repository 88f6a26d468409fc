/* Rounds on local working sets, for kernels that decay with distance.
 *
 * Under a narrow kernel a variable is coupled only to its neighbours. A working set that is sampled from the
 * whole problem holds few of those, so the following rounds undo most of its progress. A local set holds the
 * variables nearest to one violator, its seed. Sets that are far apart barely interact, so a round solves
 * several at once, in parallel and from the same residuals.
 *
 * Each set keeps the sum of its own coefficients. Only sampled rounds can move weight between distant
 * regions, so solve.c alternates the two kinds. */
#ifndef WM_LOCAL_H
#define WM_LOCAL_H

#include "smo/working_set.h"

/* Whether a local round is likely to gain more than a sampled one. */
bool wm_wants_local_sets(const wm_state *state);

/* Runs one round, as wm_improve() does, and returns the number of variables in its working sets. It returns
 * 0, and changes no variable, if the seeds have too few neighbours. `n_sets` is the most sets that it may
 * solve at once. It is updated for the next round, by how much they interfered with each other. It thus
 * depends on the problem, and never on the number of threads. */
size_t wm_improve_locally(wm_thread *self, wm_state *state, double *n_sets, double goal);

#endif
