#include <fmt/core.h>

#include <csignal>
#include <cstdio>
#include <system_error>

#include "command.h"
#include "tenfuse/error.h"
#include "tenfuse/progress.h"

namespace {

/// The library's messages name its own options, for which a command has flags.
std::string in_flags(std::string message) {
  constexpr std::pair<std::string_view, std::string_view> kFlags[] = {
      {"among the examples", "in --input"},
      {"accept_rounded=True", "--accept-rounded"},
      {"one of its entry points:", "one of its entry points (--entry):"},
      {"give them a weights file", "give them a file with --weights"}};
  for (const auto& [words, flag] : kFlags) {
    for (std::size_t at = 0; (at = message.find(words, at)) != std::string::npos; at += flag.size())
      message.replace(at, words.size(), flag);
  }
  return message;
}

}  // namespace

int main(int argc, char** argv) {
  // A file that grows past the user's limit is then an error like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  std::string message;
  try {
    const int status = tenfuse::cli::dispatch(argc, argv);
    if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "cannot write the output");
    return status;
  } catch (const tenfuse::Error& error) {
    message = fmt::format("{}{}", error.place().known() ? "" : "tenfuse: ", in_flags(error.what()));
  } catch (const std::bad_alloc&) {
    message = "tenfuse: out of memory; try smaller inputs";
  } catch (const std::logic_error& error) {
    message = fmt::format("tenfuse: {}\nThis is a fault in tenfuse. `tenfuse reduce` shrinks the graph for a report.",
                          error.what());
  } catch (const std::exception& error) {
    message = fmt::format("tenfuse: {}", error.what());
  }
  tenfuse::end_progress();
  std::fflush(stdout);
  std::fprintf(stderr, "%s\n", message.c_str());
  return 1;
}
