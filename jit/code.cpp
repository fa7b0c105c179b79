#include "jit/code.h"

#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>
#include <sys/mman.h>

#include <cstring>

#include "codegen/native.h"
#include "core/fail.h"

namespace tenfuse::jit {
namespace {

namespace orc = llvm::orc;

void check(llvm::Error error) {
  if (error) fail("cannot load the compiled code: {}", llvm::toString(std::move(error)));
}

template <typename Value>
Value checked(llvm::Expected<Value> result) {
  check(result.takeError());
  return std::move(*result);
}

/// A session for one object: kernels share no lock and no table that would grow, and each is freed by itself.
class Session {
 public:
  Session()
      : session_(
            checked(orc::SelfExecutorProcessControl::Create(nullptr, std::make_unique<orc::InPlaceTaskDispatcher>()))) {
    session_.setErrorReporter([this](llvm::Error error) { problem_ = llvm::toString(std::move(error)); });
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { llvm::consumeError(session_.endSession()); }

  KernelFunction link(std::string_view object) {
    orc::JITDylib& library = session_.createBareJITDylib("kernel");
    check(layer_.add(library, llvm::MemoryBuffer::getMemBufferCopy(object)));
    auto symbol = session_.lookup({&library}, codegen::kKernelSymbol);
    if (!symbol) fail("cannot load the compiled code: {}: {}", llvm::toString(symbol.takeError()), problem_);
    return symbol->getAddress().toPtr<KernelFunction>();
  }

 private:
  std::string problem_;
  orc::ExecutionSession session_;
  orc::ObjectLinkingLayer layer_{session_};
};

}  // namespace

Code link_object(std::string_view object) {
  const auto session = std::make_shared<Session>();
  return {session->link(object), session};
}

Code map_code(std::string_view bytes) {
  const std::size_t size = bytes.size();
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (pages == MAP_FAILED) fail("out of memory: cannot map {} bytes of code", size);
  const std::shared_ptr<void> owner(pages, [size](void* mapped) { munmap(mapped, size); });
  std::memcpy(pages, bytes.data(), size);
  if (mprotect(pages, size, PROT_READ | PROT_EXEC) != 0) fail("the system does not let this process run new code");
  return {reinterpret_cast<KernelFunction>(pages), owner};
}

}  // namespace tenfuse::jit
