// Holds a conversation from a frame loop: chat MODEL MESSAGE...
#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <vkattn.h>

#ifdef _WIN32
#include <windows.h>
static void draw_frame(void) { Sleep(16); }
#else
#include <time.h>
static void draw_frame(void) { nanosleep(&(struct timespec){.tv_nsec = 16000000}, NULL); }
#endif

static void check(vkattn_result result) {
  if (result == VKATTN_OK) return;
  fprintf(stderr, "%s\n", vkattn_last_error());
  exit(1);
}

int main(int argc, char **argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: chat MODEL MESSAGE...\nMODEL is a GGUF file or a model's folder.\n");
    return 2;
  }
  vkattn_device device;
  vkattn_model model;
  vkattn_conversation talk;
  check(vkattn_device_open(NULL, &device));
  check(vkattn_model_load(device, argv[1], NULL, &model));
  check(vkattn_conversation_create(model, NULL, &talk));

  for (int i = 2; i < argc; i++) {
    vkattn_request request = {.struct_size = sizeof request, .max_tokens = 32};
    vkattn_stream reply;
    check(vkattn_conversation_say(talk, argv[i], &request, &reply));
    for (vkattn_finish finish = VKATTN_FINISH_NOT_YET; finish == VKATTN_FINISH_NOT_YET; draw_frame()) {
      char text[256];
      size_t length;
      check(vkattn_stream_poll(reply, text, sizeof text, &length, &finish)); // never waits
      fwrite(text, 1, length, stdout);
      fflush(stdout);
    }
    putchar('\n');
    check(vkattn_close(reply));
  }
  check(vkattn_close(device)); // with all that it owns
  return 0;
}
