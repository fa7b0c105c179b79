// The functions that an object's header declares. A call picks the processor's level, and runs that level's steps.

#include "codegen/object/object.h"

#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/Support/Endian.h>

#include <deque>

#include "codegen/llvm/gap_stream.h"
#include "codegen/llvm/kernel.h"
#include "codegen/llvm/runtime.h"
#include "codegen/llvm/sizes.h"
#include "codegen/llvm/steps.h"
#include "codegen/object/capacity.h"
#include "codegen/spare_memory.h"
#include "core/fail.h"
#include "core/interrupt.h"

namespace tenfuse::codegen {
namespace {

using llvm::Value;

/// The frames that LLVM has laid out. It reports those above a function's "warn-stack-size".
struct Frames final : llvm::DiagnosticHandler {
  /// Functions of one kind never call each other, so only the largest counts.
  enum Kind : std::uint8_t { kernel, steps, exported, kinds };
  std::map<const llvm::Function*, Kind> kind_of;
  std::array<std::int64_t, kinds> largest{};
  std::int64_t others = 0;

  bool handleDiagnostics(const llvm::DiagnosticInfo& info) override {
    const auto* frame = llvm::dyn_cast<llvm::DiagnosticInfoResourceLimit>(&info);
    if (frame == nullptr) return false;
    const auto bytes = static_cast<std::int64_t>(frame->getResourceSize());
    if (const auto found = kind_of.find(&frame->getFunction()); found != kind_of.end()) {
      largest[found->second] = std::max(largest[found->second], bytes);
    } else {
      others += bytes;
    }
    return true;
  }

  std::int64_t deepest() const { return largest[kernel] + largest[steps] + largest[exported] + others; }
};

class ObjectWriter {
 public:
  explicit ObjectWriter(const ObjectSpec& spec)
      : spec_(spec),
        statuses_(spec),
        machines_(machines_for(spec.levels)),
        module_(machines_.back().new_module(context_)),
        b_(*module_, machines_.back()) {
    auto frames = std::make_unique<Frames>();
    frames_ = frames.get();
    context_.setDiagnosticHandler(std::move(frames));
  }

  Object write() {
    const std::size_t gap = spec_.has_weights_file ? 0 : spec_.weights_bytes - spec_.weights_header.size();
    // The user's routines come first, so that they keep their names.
    const std::set<std::string> routines = routines_of(spec_);
    for (const std::string& symbol : routines)
      module_->getOrInsertFunction(symbol, b_.getVoidTy(), b_.getPtrTy(), b_.getPtrTy());
    level_ = add_level_choice(b_, spec_.levels);
    run_step_ = add_step_runner(b_);
    spec_.has_weights_file ? add_weights_functions() : add_room_for_weights(gap);
    add_questions();
    if (!spec_.state.empty()) add_state_functions();
    for (const EntryPoint& entry : spec_.entry_points) {
      add_calls(entry, add_dispatcher(entry));
      add_size_functions(entry);
    }
    for (const llvm::GlobalValue& value : module_->global_values()) {
      // LLVM numbers a name that is taken.
      const auto [stem, number] = value.getName().split('.');
      if (value.hasExternalLinkage() && !number.empty() && routines.contains(stem.str()))
        fail("the routine {} is a symbol of the object itself; give one of them another name", stem.str());
    }
    const std::int64_t probed = follow_system_conventions(b_);
    for (llvm::Function& function : *module_) {
      if (!function.isDeclaration()) function.addFnAttr("warn-stack-size", "0");
    }
    // LLVM's writer of COFF alone holds a whole section, for its checksum.
    require_spare_memory(functions_, b_.triple().isOSBinFormatCOFF() ? gap : 0);

    Object object;
    GapStream out(object.bytes, gap > 0 ? std::string_view(spec_.weights_header) : "", gap);
    machines_.back().emit(*module_, Output::object, out);
    object.weights_position = out.gap_position();
    ensure(gap == 0 || object.weights_position, "the object has no place for its weights");
    // Return addresses, alignment and the red zone.
    constexpr std::int64_t kSlack = 1024;
    object.stack_bytes = (frames_->deepest() + probed + 2 * kSlack - 1) / kSlack * kSlack;
    return object;
  }

 private:
  static std::deque<Machine> machines_for(const std::vector<Target>& levels) {
    std::deque<Machine> machines;
    for (const Target& level : levels) machines.emplace_back(level, "");
    return machines;
  }

  llvm::Function* start_exported(const std::string& name, llvm::Type* result, llvm::ArrayRef<llvm::Type*> parameters) {
    llvm::Function* function = b_.start(name, result, parameters, FunctionBuilder::Linkage::exported);
    frames_->kind_of[function] = Frames::exported;
    return function;
  }

  void add_constant_function(const char* suffix, std::int64_t value) {
    start_exported(spec_.name + suffix, b_.getInt64Ty(), {});
    b_.CreateRet(b_.getInt64(value));
  }

  /// The string at `index`, or `otherwise` past the last. Offsets need no relocation, as a table of pointers would.
  Value* string_at(Value* index, const std::vector<std::string>& strings, Value* otherwise) {
    b_.return_if(b_.CreateICmpUGE(index, b_.getInt32(strings.size())), [&] { return otherwise; });
    std::string text;
    std::vector<std::int32_t> offsets;
    for (const std::string& each : strings) {
      offsets.push_back(static_cast<std::int32_t>(text.size()));
      text += each + '\0';
    }
    Value* table = add_data(*module_, {reinterpret_cast<const char*>(offsets.data()), offsets.size() * 4});
    Value* offset = b_.CreateLoad(b_.getInt32Ty(), b_.CreateGEP(b_.getInt32Ty(), table, index));
    return b_.CreatePtrAdd(add_data(*module_, text), offset);
  }

  void add_questions() {
    std::vector<std::string> messages;
    for (const Statuses::Entry& status : statuses_.all()) messages.push_back(status.message);
    Value* code = start_exported(spec_.name + "_status_message", b_.getPtrTy(), {b_.getInt32Ty()})->getArg(0);
    b_.CreateRet(string_at(code, messages, add_data(*module_, std::string("unknown status") + '\0')));

    std::vector<std::string> cpus;
    for (const Target& level : spec_.levels) cpus.push_back(level.cpu);
    start_exported(spec_.name + "_cpu_level", b_.getPtrTy(), {});
    b_.CreateRet(string_at(b_.CreateCall(level_), cpus, null_));
    start_exported(spec_.name + "_cpu_supported", b_.getInt32Ty(), {});
    b_.CreateRet(b_.CreateZExt(b_.CreateICmpULT(b_.CreateCall(level_), b_.getInt32(cpus.size())), b_.getInt32Ty()));
  }

  void add_room_for_weights(std::size_t gap) {
    if (gap == 0) return;
    llvm::Constant* contents = llvm::ConstantStruct::getAnon(
        {llvm::ConstantDataArray::getString(context_, spec_.weights_header, /*AddNull=*/false),
         llvm::ConstantAggregateZero::get(llvm::ArrayType::get(b_.getInt8Ty(), gap))});
    auto* weights = new llvm::GlobalVariable(*module_, contents->getType(), /*isConstant=*/true,
                                             llvm::GlobalValue::PrivateLinkage, contents, "tenfuse.weights");
    weights->setAlignment(llvm::Align(kObjectAlignment));
    own_weights_ = weights;
  }

  /// Returns from the function unless these are the object's weights.
  void check_weights(Value* weights) {
    b_.refuse_if(b_.is_null_or_misaligned(weights), Status::bad_weights);
    Value* differs = b_.getFalse();
    for (std::size_t k = 0; k < spec_.weights_header.size() / 8; ++k) {
      Value* expected = b_.getInt64(llvm::support::endian::read64le(&spec_.weights_header[8 * k]));
      differs = b_.CreateOr(b_.CreateICmpNE(b_.CreateLoad(b_.getInt64Ty(), b_.word(weights, k)), expected), differs);
    }
    b_.refuse_if(differs, Status::bad_weights);
  }

  void add_weights_functions() {
    add_constant_function("_weights_bytes", spec_.weights_bytes);
    llvm::Function* check =
        start_exported(spec_.name + "_check_weights", b_.getInt32Ty(), {b_.getPtrTy(), b_.getInt64Ty()});
    b_.refuse_if(b_.CreateICmpNE(check->getArg(1), b_.getInt64(spec_.weights_bytes)), Status::bad_weights);
    check_weights(check->getArg(0));
    b_.CreateRet(b_.status(Status::ok));
  }

  /// Starts a function that takes the weights and the state, as far as the caller has them, and then `others`. Returns
  /// the weights, the state and the others.
  LlvmValues start_with_memory(const std::string& name, std::vector<llvm::Type*> others) {
    others.insert(others.begin(), (spec_.has_weights_file ? 1 : 0) + (spec_.state.empty() ? 0 : 1), b_.getPtrTy());
    LlvmValues values;
    for (llvm::Argument& argument : start_exported(name, b_.getInt32Ty(), others)->args()) values.push_back(&argument);
    if (!spec_.has_weights_file) values.insert(values.begin() + kWeights, own_weights_);
    if (spec_.state.empty()) values.insert(values.begin() + kState, null_);
    return values;
  }

  void check_memory(Value* weights, Value* state) {
    if (spec_.has_weights_file) check_weights(weights);
    if (!spec_.state.empty()) b_.refuse_if(b_.is_null_or_misaligned(state), Status::bad_argument);
  }

  void add_state_functions() {
    add_constant_function("_state_bytes", spec_.state_bytes());
    llvm::Function* copy = add_block_copy(b_);
    Value* zeros = add_data(*module_, std::string(kObjectAlignment, '\0'));
    const LlvmValues given = start_with_memory(spec_.name + "_init_state", {});
    check_memory(given[kWeights], given[kState]);
    for (const auto& [key, type, offset, bytes, initial] : spec_.state) {
      if (bytes == 0) continue;
      b_.CreateCall(copy, {b_.advanced(given[kState], offset), initial ? b_.advanced(given[kWeights], *initial) : zeros,
                           b_.getInt64(bytes), b_.getInt64(initial ? kObjectAlignment : 0)});
    }
    b_.CreateRet(b_.status(Status::ok));
  }

  /// Null for those that only the setup uses.
  std::vector<llvm::Function*> add_kernels(const Plan& plan, const Machine& machine, const std::string& name) {
    poll_interrupt();
    std::vector<linear::Function> functions = linearize(plan);
    std::vector<llvm::Function*> kernels(functions.size());
    for (const Launch& launch : launches_in(plan.steps)) {
      llvm::Function*& kernel = kernels[launch.kernel];
      if (kernel != nullptr) continue;
      linear::Function& function = functions[launch.kernel];
      for (linear::ExternalCall& call : function.calls) {
        call.routine.address = nullptr;
        if (!call.routine.symbol.empty()) continue;
        const Origin origin = launch.origins.empty() ? Origin{"the loop nest"} : launch.origins.front();
        fail_at(origin.place,
                "{} calls a routine of this process, which an object file cannot hold; give it a C symbol", origin.op);
      }
      require_spare_memory({&function, 1});
      kernel = add_kernel(*module_, machine, function, fmt::format("{}.kernel{}", name, launch.kernel));
      kernel->setLinkage(llvm::GlobalValue::InternalLinkage);
      frames_->kind_of[kernel] = Frames::kernel;
      functions_.push_back(std::move(function));
    }
    return kernels;
  }

  /// A private function with the parameters of `CallParameter`.
  llvm::Function* add_dispatcher(const EntryPoint& entry) {
    const std::string prefix = spec_.prefix_of(entry);
    std::vector<llvm::Function*> levels;
    for (const auto& [variant, machine] : llvm::zip_equal(entry.variants, machines_)) {
      const std::string name = prefix + "." + machine.target().cpu;
      const std::vector<llvm::Function*> kernels = add_kernels(variant.plan, machine, name);
      levels.push_back(add_steps(b_, name, entry, variant, kernels, run_step_, statuses_));
      frames_->kind_of[levels.back()] = Frames::steps;
    }
    llvm::Function* dispatcher =
        b_.start(prefix + ".dispatch", b_.getInt32Ty(), levels[0]->getFunctionType()->params());
    LlvmValues given;
    for (llvm::Argument& argument : dispatcher->args()) given.push_back(&argument);
    check_memory(given[kWeights], given[kState]);
    Value* level = b_.CreateCall(level_);
    for (std::size_t k = 0; k < levels.size(); ++k)
      b_.return_if(b_.CreateICmpEQ(level, b_.getInt32(k)), [&] { return b_.CreateCall(levels[k], given); });
    b_.CreateRet(b_.status(Status::unsupported_cpu));
    return dispatcher;
  }

  Value* array_of(llvm::ArrayRef<Value*> words) {
    Value* array = b_.CreateAlloca(b_.getInt64Ty(), b_.getInt32(std::max<std::size_t>(words.size(), 1)));
    for (std::size_t k = 0; k < words.size(); ++k) b_.CreateStore(words[k], b_.word(array, k));
    return array;
  }

  void add_calls(const EntryPoint& entry, llvm::Function* dispatcher) {
    llvm::Type* pointer = b_.getPtrTy();
    const std::string prefix = spec_.prefix_of(entry);
    const LlvmValues untyped = start_with_memory(prefix + "_call", {pointer, pointer, pointer, pointer});
    b_.CreateRet(b_.CreateCall(dispatcher, untyped));

    const std::vector<PassedBuffer> buffers = buffers_of(entry);
    const auto is_tensor = [](const PassedBuffer& buffer) { return buffer.role != PassedBuffer::Role::int_input; };
    const std::size_t size_count = entry.plan().symbols.size();
    std::vector<llvm::Type*> types(std::ranges::count_if(buffers, is_tensor), pointer);
    types.insert(types.end(), size_count, b_.getInt64Ty());
    types.insert(types.end(), 2, pointer);
    const LlvmValues given = start_with_memory(prefix + "_run", types);
    Value* const* next = &given[kPassed];
    LlvmValues pointers;
    for (const PassedBuffer& buffer : buffers) pointers.push_back(is_tensor(buffer) ? *next++ : null_);
    b_.CreateRet(b_.CreateCall(dispatcher, {given[kWeights], given[kState], array_of(pointers),
                                            array_of({next, size_count}), next[size_count], next[size_count + 1]}));
  }

  void add_size_functions(const EntryPoint& entry) {
    const std::string prefix = spec_.prefix_of(entry);
    llvm::Type* i64 = b_.getInt64Ty();
    Value* zero = b_.getInt64(0);
    // The most of all levels, so that the answer does not depend on the processor.
    Sizes workspaces;
    for (const Variant& variant : entry.variants) workspaces.push_back(variant.plan.workspace_bytes);
    llvm::Function* function = start_exported(prefix + "_workspace_bytes", i64, {b_.getPtrTy()});
    Value* result = zero;
    for (Value* each : compute_call_sizes(b_, entry.plan(), function->getArg(0), workspaces, zero))
      result = b_.larger(result, each);
    b_.CreateRet(result);

    Sizes bytes;
    for (const PassedBuffer& buffer : buffers_of(entry))
      bytes.push_back(buffer.role == PassedBuffer::Role::int_input ? 0 : bytes_for(entry.plan(), buffer.type));
    function = start_exported(prefix + "_buffer_bytes", i64, {b_.getPtrTy(), b_.getInt32Ty()});
    const LlvmValues values = compute_call_sizes(b_, entry.plan(), function->getArg(0), bytes, zero);
    for (std::size_t k = 0; k < values.size(); ++k)
      b_.return_if(b_.CreateICmpEQ(function->getArg(1), b_.getInt32(k)), [&] { return values[k]; });
    b_.CreateRet(zero);
  }

  const ObjectSpec& spec_;
  Statuses statuses_;
  /// For each level.
  std::deque<Machine> machines_;
  llvm::LLVMContext context_;
  std::unique_ptr<llvm::Module> module_;
  FunctionBuilder b_;
  Frames* frames_ = nullptr;
  std::vector<linear::Function> functions_;
  Value* null_ = llvm::ConstantPointerNull::get(b_.getPtrTy());
  Value* own_weights_ = null_;
  llvm::Function* level_ = nullptr;
  llvm::Function* run_step_ = nullptr;
};

}  // namespace

void check_targets(const std::vector<Target>& targets) {
  if (targets.empty()) fail("an object needs a target");
  require_spare_memory({});
  for (const Target& target : targets) {
    const Machine known(target, "");
    if (target.triple != targets[0].triple)
      fail("an object is for one triple, and cannot be for {} and {}", targets[0].triple, target.triple);
  }
}

Object write_object(const ObjectSpec& spec) {
  if (!spec.has_weights_file && std::cmp_greater(spec.weights_bytes, kMaxObjectDataBytes))
    fail("the weights are past an object file's limit of {} MiB; give them a weights file", kMaxObjectDataBytes >> 20U);
  require_spare_memory({});
  return ObjectWriter(spec).write();
}

}  // namespace tenfuse::codegen
