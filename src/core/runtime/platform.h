/* The few operating-system services that the runtime needs, under one set of names. */
#ifndef WM_PLATFORM_H
#define WM_PLATFORM_H

#include <setjmp.h>
#include <stdbool.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#define NOUSER /* its window messages have names such as WM_COPY */
#define NOGDI
#include <windows.h>

typedef SRWLOCK wm_mutex;
typedef CONDITION_VARIABLE wm_condition;
typedef HANDLE wm_os_thread;
typedef jmp_buf wm_jump;
typedef DWORD wm_thread_result;
#define wm_set_jump(buffer) setjmp(buffer)
#define wm_long_jump(buffer) longjmp(buffer, 1)

static inline void wm_mutex_init(wm_mutex *mutex) { InitializeSRWLock(mutex); }
static inline void wm_mutex_destroy(wm_mutex *mutex) { (void)mutex; }
static inline void wm_lock(wm_mutex *mutex) { AcquireSRWLockExclusive(mutex); }
static inline void wm_unlock(wm_mutex *mutex) { ReleaseSRWLockExclusive(mutex); }
static inline void wm_condition_init(wm_condition *signal) { InitializeConditionVariable(signal); }
static inline void wm_condition_destroy(wm_condition *signal) { (void)signal; }
static inline void wm_wake_all(wm_condition *signal) { WakeAllConditionVariable(signal); }
static inline void wm_sleep(wm_condition *signal, wm_mutex *mutex, int milliseconds) {
    SleepConditionVariableSRW(signal, mutex, (DWORD)milliseconds, 0);
}
static inline bool wm_spawn(wm_os_thread *thread, wm_thread_result (*body)(void *), void *argument) {
    return (*thread = CreateThread(NULL, 0, body, argument, 0, NULL)) != NULL;
}
static inline void wm_join(wm_os_thread thread) {
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}
static inline void wm_yield(void) { SwitchToThread(); }
static inline double wm_monotonic_seconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

#else
#include <pthread.h>
#include <sched.h>
#include <time.h>

typedef pthread_mutex_t wm_mutex;
typedef pthread_cond_t wm_condition;
typedef pthread_t wm_os_thread;
typedef sigjmp_buf wm_jump;
typedef void *wm_thread_result;
#define wm_set_jump(buffer) sigsetjmp(buffer, 0)
#define wm_long_jump(buffer) siglongjmp(buffer, 1)

static inline void wm_mutex_init(wm_mutex *mutex) { pthread_mutex_init(mutex, NULL); }
static inline void wm_mutex_destroy(wm_mutex *mutex) { pthread_mutex_destroy(mutex); }
static inline void wm_lock(wm_mutex *mutex) { pthread_mutex_lock(mutex); }
static inline void wm_unlock(wm_mutex *mutex) { pthread_mutex_unlock(mutex); }
static inline void wm_condition_init(wm_condition *signal) { pthread_cond_init(signal, NULL); }
static inline void wm_condition_destroy(wm_condition *signal) { pthread_cond_destroy(signal); }
static inline void wm_wake_all(wm_condition *signal) { pthread_cond_broadcast(signal); }
static inline void wm_sleep(wm_condition *signal, wm_mutex *mutex, int milliseconds) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += milliseconds * 1000000L;
    until.tv_sec += until.tv_nsec / 1000000000L;
    until.tv_nsec %= 1000000000L;
    pthread_cond_timedwait(signal, mutex, &until);
}
static inline bool wm_spawn(wm_os_thread *thread, wm_thread_result (*body)(void *), void *argument) {
    return pthread_create(thread, NULL, body, argument) == 0;
}
static inline void wm_join(wm_os_thread thread) { pthread_join(thread, NULL); }
static inline void wm_yield(void) { sched_yield(); }
static inline double wm_monotonic_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
#endif

#endif
