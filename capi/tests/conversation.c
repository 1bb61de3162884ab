// Models and conversations. Its argument is a folder with a tiny model of random weights, and a
// tokenizer for lower-case text and euro signs. It writes a file into the working folder.
#include "check.h"

typedef struct {
  char text[1024];
  vkattn_finish finish;
} answer;

// Reads a reply through the least buffer that is allowed.
static answer hear(vkattn_stream stream) {
  answer a = {"", VKATTN_FINISH_NOT_YET};
  while (a.finish == VKATTN_FINISH_NOT_YET) {
    char text[] = "xxxxx!";
    size_t length;
    OK(vkattn_stream_poll(stream, text, 5, &length, &a.finish));
    REQUIRE(length == strlen(text) && text[5] == '!' && strlen(a.text) + length < sizeof a.text);
    strcat(a.text, text);
  }
  OK(vkattn_close(stream));
  return a;
}

static answer say(vkattn_conversation talk, const char *text, const vkattn_request *request) {
  vkattn_stream stream;
  OK(vkattn_conversation_say(talk, text, request, &stream));
  return hear(stream);
}

static int has_messages(vkattn_conversation talk, const char *want) {
  char json[1024];
  size_t needed, length;
  FAILS(vkattn_conversation_messages(talk, NULL, 0, &needed), SHORT_BUFFER, "");
  OK(vkattn_conversation_messages(talk, json, needed + 1, &length));
  return length == needed && strcmp(json, want) == 0;
}

#define SAYING(text) NEW(vkattn_request, .choices = (const char *[]){text}, .choice_count = 1)

static int64_t loaded;

static int32_t progress(void *cancels, int64_t done, int64_t total) {
  REQUIRE(done <= total);
  loaded = done;
  return cancels == (void *)1;
}

static vkattn_model load(vkattn_device device, const char *path) {
  vkattn_model model;
  FAILS(vkattn_model_load(device, "absent", NULL, &model), FILE, "absent");
  FAILS(vkattn_model_load(device, path, NEW(vkattn_model_config, .tokenizer = "nowhere"), &model), FILE, "nowhere");
  FAILS(vkattn_model_load(device, path, NEW(vkattn_model_config, .progress = progress, .user = (void *)1), &model), CANCELLED, "");
  REQUIRE(used_bytes(device) == 0);
  OK(vkattn_model_load(device, path, NEW(vkattn_model_config, .progress = progress, .block_size = 4, .blocks = 128), &model));
  REQUIRE(loaded > 0 && used_bytes(device) > loaded);
  return model;
}

static void turns(vkattn_model model) {
#define OPENING "{\"role\":\"system\",\"content\":\"be kind\"},{\"role\":\"user\",\"content\":\"hi\"}"
  vkattn_conversation talk, fork, restored;
  FAILS(vkattn_conversation_create(model, NEW(vkattn_conversation_config, .history = "[{\"text\": 1}]"), &talk), INVALID, "history");
  FAILS(vkattn_conversation_create(model, NEW(vkattn_conversation_config, .variables = "{} {}"), &talk), INVALID, "variables");
  OK(vkattn_conversation_create(model, NEW(vkattn_conversation_config, .system = "be kind", .history = "[{\"role\": \"user\", \"content\": \"hi\"}]", .variables = "{\"opening\": \"so\"}"), &talk));
  OK(vkattn_conversation_prefill(talk));
  answer a = say(talk, "ale", SAYING("a cup of ale"));
  REQUIRE(strcmp(a.text, "a cup of ale") == 0 && a.finish == VKATTN_FINISH_END);
  REQUIRE(has_messages(talk, "[" OPENING ",{\"role\":\"user\",\"content\":\"ale\"},{\"role\":\"assistant\",\"content\":\"a cup of ale\"}]"));

  OK(vkattn_conversation_fork(talk, &fork));
  OK(vkattn_conversation_save(talk, "conversation"));
  OK(vkattn_conversation_restore(model, "conversation", &restored));
  vkattn_request sampled = {.struct_size = sizeof sampled, .max_tokens = 12, .temperature = 1, .top_k = 20, .seed = 7};
  a = say(talk, "more", &sampled);
  REQUIRE(strlen(a.text) > 0);
  OK(vkattn_close(talk));
  REQUIRE(strcmp(say(fork, "more", &sampled).text, a.text) == 0);
  REQUIRE(strcmp(say(restored, "more", &sampled).text, a.text) == 0);
  OK(vkattn_conversation_undo(fork));
  sampled.seed++;
  REQUIRE(strcmp(say(fork, "more", &sampled).text, a.text) != 0);
  OK(vkattn_conversation_undo(fork));
  OK(vkattn_conversation_undo(fork));
  REQUIRE(has_messages(fork, "[" OPENING "]"));
}

static void endings(vkattn_model model) {
  vkattn_conversation talk;
  OK(vkattn_conversation_create(model, NULL, &talk));
  FAILS(vkattn_conversation_undo(talk), INVALID, "no turn");
  answer a = say(talk, "json", NEW(vkattn_request, .schema = "{\"type\": \"integer\", \"minimum\": 4711, \"maximum\": 4711}"));
  REQUIRE(atoi(a.text) == 4711 && a.finish == VKATTN_FINISH_END);
  OK(vkattn_conversation_undo(talk));

  answer whole = say(talk, "go", NEW(vkattn_request, .max_tokens = 6));
  REQUIRE(strlen(whole.text) > 1 && whole.finish == VKATTN_FINISH_LENGTH);
  OK(vkattn_conversation_undo(talk));
  const char *tail = whole.text + 1;
  a = say(talk, "go", NEW(vkattn_request, .max_tokens = 6, .stops = &tail, .stop_count = 1));
  REQUIRE(a.finish == VKATTN_FINISH_STOP && !strstr(a.text, tail));

  vkattn_stream stream;
  char text[64];
  size_t length;
  vkattn_result result = VKATTN_OK;
  OK(vkattn_conversation_say(talk, "json", NEW(vkattn_request, .schema = "{\"pattern\": \"a\"}"), &stream));
  for (a.finish = VKATTN_FINISH_NOT_YET; a.finish == VKATTN_FINISH_NOT_YET;) result = vkattn_stream_poll(stream, text, sizeof text, &length, &a.finish);
  FAILS(result, UNSUPPORTED, "pattern");
  REQUIRE(a.finish == VKATTN_FINISH_FAILED);
}

static void whole_characters(vkattn_model model) {
#define EURO "\xe2\x82\xac"
  vkattn_conversation talk;
  vkattn_stream stream;
  OK(vkattn_conversation_create(model, NULL, &talk));
  OK(vkattn_conversation_say(talk, "price", SAYING("10" EURO EURO "!"), &stream));
  OK(vkattn_conversation_prefill(talk)); // waits for the reply
  const char *pieces[] = {"10", EURO};
  for (int i = 0; i < 2; i++) {
    char text[5];
    size_t length;
    vkattn_finish finish;
    OK(vkattn_stream_poll(stream, text, sizeof text, &length, &finish));
    REQUIRE(strcmp(text, pieces[i]) == 0 && finish == VKATTN_FINISH_NOT_YET);
  }
  REQUIRE(strcmp(hear(stream).text, EURO "!") == 0);
}

// A reply that can only end with the context, after over a hundred steps, is cancelled at once.
static void cancelling(vkattn_model model) {
  const vkattn_request *endless = NEW(vkattn_request, .schema = "{\"type\": \"string\", \"minLength\": 2000}");
  vkattn_conversation talk;
  vkattn_stream stream, second;
  OK(vkattn_conversation_create(model, NULL, &talk));
  OK(vkattn_conversation_say(talk, "go", endless, &stream));
  FAILS(vkattn_conversation_say(talk, "and", NULL, &second), BUSY, "replying");
  OK(vkattn_stream_cancel(stream));
  REQUIRE(hear(stream).finish == VKATTN_FINISH_CANCELLED);
  OK(vkattn_conversation_say(talk, "go", endless, &stream));
  OK(vkattn_close(stream));
  REQUIRE(strcmp(say(talk, "and", SAYING("yes")).text, "yes") == 0);

  OK(vkattn_conversation_create(model, NEW(vkattn_conversation_config, .context = 24), &talk));
  REQUIRE(say(talk, "go", endless).finish == VKATTN_FINISH_CONTEXT);
  OK(vkattn_conversation_say(talk, "go", endless, &stream)); // for the model's closing to cancel
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  vkattn_device device = open_device();
  vkattn_model model = load(device, argv[1]);
  turns(model);
  endings(model);
  whole_characters(model);
  cancelling(model);
  OK(vkattn_close(model));
  OK(vkattn_close(device));
  return 0;
}
