// The handlers. A signal often comes twice at once, to the process and to its group, so those of one second are one.
#include "signals.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum { GRACE_SECONDS = 1 };

static atomic_int caught;
static atomic_bool grace_is_over;
static atomic_int keepers;

// The text starts with a line break, which only a terminal gets: a progress bar or "^C" may be on its line.
static void say(const char *text) {
    const int before = errno;
    text += !isatty(STDERR_FILENO);
    (void)!write(STDERR_FILENO, text, strlen(text));
    errno = before;
}

static void end_by(int number) {
    signal(number, SIG_DFL);
    raise(number);
}

static void on_request(int number) {
    int none = 0;
    if (atomic_compare_exchange_strong(&caught, &none, number)) {
        alarm(GRACE_SECONDS);
    } else if (grace_is_over) {
        say("\nwick: interrupted\n");
        end_by(number);
    }
}

static void on_alarm(int number) {
    if (!caught) {
        end_by(number); // somebody else's time limit
        return;
    }

    grace_is_over = true;
    if (keepers > 0)
        say("\nwick: stopping as soon as that loses nothing; another Ctrl-C stops at once\n");
    else
        on_request(caught);
}

static void handle(int number, void (*handler)(int)) {
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
}

void catch_signals(void) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    handle(SIGALRM, on_alarm);

    // nohup and a shell's background jobs start with some of these ignored.
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction before;
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN) handle(numbers[i], on_request);
    }
}

bool is_interrupted(void) {
    return caught != 0;
}

wk_status check_interrupt(void) {
    return caught ? wk_fail(WK_CANCELLED, "interrupted") : WK_OK;
}

void begin_keeping_work(void) {
    keepers++;
}

void end_keeping_work(void) {
    keepers--;
}

bool forgive_interrupt(void) {
    if (caught != SIGINT) return false;

    alarm(0);
    grace_is_over = false;
    caught = 0;
    return true;
}

void end_if_interrupted(void) {
    if (caught) end_by(caught);
}
