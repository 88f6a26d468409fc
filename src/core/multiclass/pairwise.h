/* From the scores of all pairs of classes to a value per class, for a block of queries. */
#ifndef WM_MULTICLASS_PAIRWISE_H
#define WM_MULTICLASS_PAIRWISE_H

#include "simd/dispatch.h"
#include "widemargin/multiclass.h"

/* Each fills in rows first .. end of call->out. */
typedef struct {
    void (*tally)(wm_thread *self, const wm_pairwise_call *call, size_t first, size_t end);
    void (*couple)(wm_thread *self, const wm_pairwise_call *call, size_t first, size_t end);
} wm_pairwise_table;

WM_DISPATCH_F64(wm_pairwise)

#endif
