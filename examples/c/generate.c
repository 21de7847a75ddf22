// Opens a saved generator, and prints the ids of the tokens that follow a prompt, as they come.
//
//   export PKG_CONFIG_PATH=WHERE_OFFRAMP_IS_INSTALLED/offramp/pkgconfig
//   cc generate.c $(pkg-config --cflags --libs offramp) -o generate
//   ./generate model.ofr ID...

#include <inttypes.h>
#include <offramp/c.h>
#include <stdio.h>
#include <stdlib.h>

static char* error;

static void check(OfframpStatus status) {
  if (status == OFFRAMP_OK) return;
  fprintf(stderr, "error: %s\n", error);
  offramp_string_release(error);
  exit(1);
}

int main(int argc, char** argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: generate MODEL.ofr ID...\n");
    return 2;
  }
  const int64_t length = argc - 2;
  int64_t ids[length];
  for (int index = 0; index < length; ++index) ids[index] = strtoll(argv[index + 2], NULL, 10);
  const OfframpTensor prompt = {
      .dtype = OFFRAMP_INT64, .rank = 1, .shape = &length, .data = ids, .bytes = sizeof ids};

  OfframpGenerator* generator;
  check(offramp_generator_load(argv[1], NULL, 0, &generator, &error));
  OfframpSettings* settings;
  check(offramp_settings_create(&settings, &error));
  check(offramp_settings_set_int(settings, "max_new_tokens", 16, &error));

  OfframpTokenStream* stream;
  check(offramp_generator_stream(generator, &prompt, settings, &stream, &error));
  while (true) {
    int64_t id;
    check(offramp_token_stream_next(stream, &id, NULL, &error));
    if (id < 0) break;
    printf("%" PRId64 " ", id);
    fflush(stdout);
  }
  printf("\n");

  offramp_token_stream_release(stream);
  offramp_settings_release(settings);
  offramp_generator_release(generator);
}
