#include "codegen/object/linker.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Program.h>
#include <llvm/TargetParser/Triple.h>

#include <filesystem>

#include "core/cpu_features.h"
#include "core/fail.h"
#include "io/write_files.h"

namespace tenfuse::codegen {

std::string find_linker(const Target& target, const std::string& linker) {
  const llvm::Triple triple(llvm::Triple::normalize(target.triple));
  if (!triple.isOSBinFormatELF()) fail("a .so is not for {}; write an object file, and link that", target.triple);
  const bool is_native = triple.getArch() == llvm::Triple(kHostTriple).getArch();
  const std::string name = !linker.empty() ? linker : is_native ? "ld" : target.triple + "-ld";
  const auto path = llvm::sys::findProgramByName(name);
  if (!path) fail("a shared library needs the linker '{}'; install binutils, or name another, such as ld.lld", name);
  return *path;
}

io::File link_library(const std::string& linker, const std::vector<std::string_view>& object,
                      const std::string& soname) {
  llvm::SmallString<128> unique;
  if (const std::error_code error = llvm::sys::fs::createUniqueDirectory("tenfuse", unique))
    fail("cannot make a temporary folder: {}", error.message());
  const std::string folder(unique);
  const llvm::scope_exit remove([&] {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  });
  const std::string input = folder + "/model.o";
  const std::string output = folder + "/model.so";
  const std::string log = folder + "/log";
  io::write_files({{input, object}, {log, {}}});
  std::string problem;
  const int status =
      llvm::sys::ExecuteAndWait(linker, {linker, "-shared", "--eh-frame-hdr", "-soname=" + soname, "-o", output, input},
                                std::nullopt, {llvm::StringRef(), log, log}, 0, 0, &problem);
  if (status != 0) fail("the linker '{}' failed: {}{}", linker, problem, io::read_file(log).bytes);
  return io::read_file(output, io::Access::read_only);
}

}  // namespace tenfuse::codegen
