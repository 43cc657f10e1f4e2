#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

// The part of TensorFlow's C API that the op uses. That API is stable from release to release, unlike the C++
// ABI.

namespace tfkiln::tensorflow {

struct Construction;
struct Context;
struct Graph;
struct ImportOptions;
struct KernelBuilder;
struct OpBuilder;
struct Operation;
struct Session;
struct SessionOptions;
struct ShapeContext;
struct Status;
struct Value;  ///< TF_Tensor.

struct Buffer {
  const void* data;
  std::size_t length;
  void (*deallocate)(void* data, std::size_t length);
};

struct Output {
  Operation* operation;
  int index;
};

/// One element of a string tensor.
struct String {
  std::uint64_t opaque[3];
};

enum class Code : int {
  ok = 0,
  invalid_argument = 3,
  resource_exhausted = 8,
  failed_precondition = 9,
  internal = 13
};

using Deallocator = void(void* data, std::size_t length, void* argument);

// F(result, name without "TF_", parameters...)
#define TFKILN_TENSORFLOW_FUNCTIONS(F)                                                                    \
  F(Status*, NewStatus)                                                                                   \
  F(void, DeleteStatus, Status*)                                                                          \
  F(void, SetStatus, Status*, Code, const char*)                                                          \
  F(Code, GetCode, const Status*)                                                                         \
  F(const char*, Message, const Status*)                                                                  \
  F(Buffer*, NewBuffer)                                                                                   \
  F(void, DeleteBuffer, Buffer*)                                                                          \
  F(Value*, NewTensor, int, const std::int64_t*, int, void*, std::size_t, Deallocator*, void*)            \
  F(void, DeleteTensor, Value*)                                                                           \
  F(int, NumDims, const Value*)                                                                           \
  F(std::int64_t, Dim, const Value*, int)                                                                 \
  F(void*, TensorData, const Value*)                                                                      \
  F(const char*, StringGetDataPointer, const String*)                                                     \
  F(std::size_t, StringGetSize, const String*)                                                            \
  F(void, StringCopy, String*, const char*, std::size_t)                                                  \
  F(OpBuilder*, NewOpDefinitionBuilder, const char*)                                                      \
  F(void, OpDefinitionBuilderAddAttr, OpBuilder*, const char*)                                            \
  F(void, OpDefinitionBuilderAddInput, OpBuilder*, const char*)                                           \
  F(void, OpDefinitionBuilderAddOutput, OpBuilder*, const char*)                                          \
  F(void, OpDefinitionBuilderSetIsStateful, OpBuilder*, bool)                                             \
  F(void, OpDefinitionBuilderSetShapeInferenceFunction, OpBuilder*, void (*)(ShapeContext*, Status*))     \
  F(void, ShapeInferenceContextSetUnknownShape, ShapeContext*, Status*)                                   \
  F(void, RegisterOpDefinition, OpBuilder*, Status*)                                                      \
  F(KernelBuilder*, NewKernelBuilder, const char*, const char*, void* (*)(Construction*),                 \
    void (*)(void*, Context*), void (*)(void*))                                                           \
  F(void, RegisterKernelBuilder, const char*, KernelBuilder*, Status*)                                    \
  F(Buffer*, OpKernelConstruction_GetNodeDef, Construction*, Status*)                                     \
  F(void, OpKernelConstruction_Failure, Construction*, Status*)                                           \
  F(void, OpKernelContext_Failure, Context*, Status*)                                                     \
  F(void, GetSerializedConfigProto, Context*, Buffer*, Status*)                                           \
  F(void, GetInput, Context*, int, Value**, Status*)                                                      \
  F(void, SetOutput, Context*, int, const Value*, Status*)                                                \
  F(Value*, AllocateOutput, Context*, int, int, const std::int64_t*, int, std::size_t, Status*)           \
  F(Graph*, NewGraph)                                                                                     \
  F(void, DeleteGraph, Graph*)                                                                            \
  F(ImportOptions*, NewImportGraphDefOptions)                                                             \
  F(void, DeleteImportGraphDefOptions, ImportOptions*)                                                    \
  F(void, GraphImportGraphDef, Graph*, const Buffer*, const ImportOptions*, Status*)                      \
  F(Operation*, GraphOperationByName, Graph*, const char*)                                                \
  F(SessionOptions*, NewSessionOptions)                                                                   \
  F(void, DeleteSessionOptions, SessionOptions*)                                                          \
  F(void, SetConfig, SessionOptions*, const void*, std::size_t, Status*)                                  \
  F(Session*, NewSession, Graph*, const SessionOptions*, Status*)                                         \
  F(void, DeleteSession, Session*, Status*)                                                               \
  F(void, SessionRun, Session*, const Buffer*, const Output*, Value* const*, int, const Output*, Value**, \
    int, const Operation* const*, int, Buffer*, Status*)

struct Api {
#define TFKILN_DECLARE(Result, name, ...) Result (*name)(__VA_ARGS__) = nullptr;
  TFKILN_TENSORFLOW_FUNCTIONS(TFKILN_DECLARE)
#undef TFKILN_DECLARE
};

/// The functions of the TensorFlow in this process. Throws an Error that names the first that is missing.
const Api& api();

/// What TensorFlow has failed with, or is to.
struct Failure : std::runtime_error {
  Failure(Code code, const std::string& message) : std::runtime_error(message), code(code) {}

  Code code;
};

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

/// A status, whose failures are thrown.
class Checked {
 public:
  Checked() : status_(api().NewStatus(), api().DeleteStatus) {}

  Status* get() const { return status_.get(); }
  bool is_ok() const { return api().GetCode(get()) == Code::ok; }
  void check() const {
    if (!is_ok()) throw Failure(api().GetCode(get()), api().Message(get()));
  }

 private:
  Owned<Status> status_;
};

}  // namespace tfkiln::tensorflow
