// Opens a saved generator, and prints the ids of the tokens that follow a prompt, as they come.
//
//   cmake -S examples/cpp -B example -DCMAKE_PREFIX_PATH=WHERE_OFFRAMP_IS_INSTALLED
//   cmake --build example
//   example/generate model.ofr ID...

#include <offramp/generator.h>

#include <iostream>
#include <string>

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::cerr << "usage: generate MODEL.ofr ID...\n";
    return 2;
  }
  offramp::TokenIds prompt;
  for (int index = 2; index < argc; ++index) prompt.push_back(std::stoll(argv[index]));

  const offramp::Generator generator(argv[1]);
  offramp::TokenStream stream = generator.stream(prompt, {.max_new_tokens = 16});
  while (const std::optional<offramp::Token> token = stream.next()) {
    std::cout << token->id << ' ' << std::flush;
  }
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
