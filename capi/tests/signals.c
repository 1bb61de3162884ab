// The host's signal handlers work, whether they were installed before the library was loaded or after.
#define _GNU_SOURCE

#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static volatile sig_atomic_t heard[NSIG];
static sigjmp_buf after_fault;

// A thread that runs Go has a stack for signals. Anywhere else, a handler could overrun a goroutine's.
static void hear(int number) {
  stack_t stack;
  REQUIRE(sigaltstack(NULL, &stack) == 0 && (stack.ss_flags & (SS_ONSTACK | SS_DISABLE)));
  heard[number]++;
  if (number == SIGSEGV) siglongjmp(after_fault, 1);
}

static void install(int number) { REQUIRE(sigaction(number, &(struct sigaction){.sa_handler = hear, .sa_flags = SA_RESTART}, NULL) == 0); }

static void install_early(void) {
  install(SIGSEGV);
  install(SIGPIPE);
  install(SIGUSR1);
}

// This runs before the constructors of any library.
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = install_early;

// A crash reporter, which passes on the faults that it does not want.
static struct sigaction before_reporter;
static volatile sig_atomic_t passed_on;

static void report(int number, siginfo_t *info, void *context) {
  passed_on++;
  before_reporter.sa_sigaction(number, info, context);
}

static void every(long microseconds) {
  struct timeval period = {.tv_usec = microseconds};
  REQUIRE(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL) == 0);
}

int main(void) {
  install(SIGINT);
  install(SIGALRM);
  install(SIGCHLD);
  rig r = new_rig(open_device(), 64);
  vkattn_sequence sequence = new_sequence(r);
  append(r, sequence, 3);

  // Alarms land in the middle of calls.
  every(500);
  while (heard[SIGALRM] < 500) {
    REQUIRE(is_about(append(r, sequence, 3), 3));
    OK(vkattn_sequence_truncate(sequence, 1));
    for (int i = 0; i < 1000; i++) REQUIRE(length_of(sequence) == 1);
  }
  every(0);

  REQUIRE(raise(SIGUSR1) == 0 && heard[SIGUSR1] == 1);
  REQUIRE(raise(SIGINT) == 0 && heard[SIGINT] == 1);
  int ends[2];
  REQUIRE(pipe(ends) == 0 && close(ends[0]) == 0 && write(ends[1], "x", 1) == -1 && heard[SIGPIPE] == 1);
  pid_t child = fork();
  if (child == 0) _exit(0);
  REQUIRE(waitpid(child, NULL, 0) == child);
  for (int tries = 0; tries < 5000 && !heard[SIGCHLD]; tries++) usleep(1000);
  REQUIRE(heard[SIGCHLD] == 1);

  // The library's faults are its own, and the host's are the host's.
  void *volatile wild = (void *)0x2000;
  FAILS(vkattn_sequence_length(sequence, wild), PANIC, "");
  REQUIRE(heard[SIGSEGV] == 0);
  if (sigsetjmp(after_fault, 1) == 0) *(volatile int *)wild = 1;
  REQUIRE(heard[SIGSEGV] == 1);

  REQUIRE(sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = report, .sa_flags = SA_SIGINFO | SA_ONSTACK}, &before_reporter) == 0);
  FAILS(vkattn_sequence_length(sequence, wild), PANIC, "");
  REQUIRE(passed_on == 1 && heard[SIGSEGV] == 1);

  REQUIRE(is_about(append(r, sequence, 5), 4));
  OK(vkattn_close(r.device));
  return 0;
}
