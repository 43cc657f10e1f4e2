// Many threads on one engine, through everything that its calls share.

#include <gmock/gmock.h>
#include <tfkiln/tfkiln.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

namespace tfkiln {
namespace {

constexpr int thread_count = 16;
constexpr std::int64_t width = 64;

constexpr std::string_view graph = R"(
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: -1 } dim { size: 64 } } } } }
node { name: "weight" op: "Const" attr { key: "value" value { tensor {
       dtype: DT_FLOAT tensor_shape { dim { size: 64 } dim { size: 64 } } float_val: 0.5 } } } }
node { name: "doubled" op: "AddV2" input: ["weight", "weight"] }
node { name: "product" op: "MatMul" input: ["x", "doubled"] }
node { name: "dense" op: "Relu" input: "product" }

node { name: "nonzero" op: "Where" input: "dense" }
node { name: "count" op: "Size" input: "nonzero" }

node { name: "ids" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
node { name: "rows" op: "Gather" input: ["weight", "ids"] }

node { name: "one" op: "Const" attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 1 } } } }
node { name: "total" op: "VarHandleOp" attr { key: "dtype" value { type: DT_INT32 } } }
node { name: "set" op: "AssignVariableOp" input: ["total", "ids"] }
node { name: "add" op: "AssignAddVariableOp" input: ["total", "one", "^set"] }
node { name: "next" op: "ReadVariableOp" input: ["total", "^add"] attr { key: "dtype" value { type: DT_INT32 } } }

node { name: "looped" op: "While" input: "ids" attr { key: "cond" value { func { name: "is_nonzero" } } }
       attr { key: "body" value { func { name: "same" } } } }
library {
  function { signature { name: "is_nonzero" input_arg { name: "i" } output_arg { name: "o" } } ret { key: "o" value: "i" } }
  function { signature { name: "same" input_arg { name: "i" } output_arg { name: "o" } } ret { key: "o" value: "i" } }
}
)";

Tensor rows_of(std::int64_t count, int value) {
  Tensor tensor(DType::float32, {count, width});
  std::ranges::fill(tensor.values<float>(), static_cast<float>(value));
  return tensor;
}

Tensor scalar(std::int32_t value) { return Tensor::copy_of(DType::int32, {}, &value); }

/// Calls `work(thread, call)` on all the threads at once.
void on_every_thread(int calls, const std::function<void(int, int)>& work) {
  std::array<std::jthread, thread_count> threads;
  for (int id = 0; std::jthread& thread : threads) {
    thread = std::jthread([&, id] {
      for (int call = 0; call < calls; ++call) work(id, call);
    });
    ++id;
  }
}

class Threads : public testing::Test {
 public:
  Threads() { std::ofstream(model) << graph; }
  ~Threads() override {
    std::filesystem::remove(model);
    std::filesystem::remove(file);
  }

  Engine build(std::vector<std::string> fetch) const {
    return Engine::build(model, {.device = "cpu", .fetch = std::move(fetch), .threads = 4});
  }

  const std::string model = testing::TempDir() + "tfkiln-threads-" + std::to_string(::getpid());
  const std::string file = model + ".kiln";
};

TEST_F(Threads, RunWhilePlansAreMadeEvictedAndSaved) {
  const Engine engine = build({"dense"});
  on_every_thread(100, [&](int id, int call) {
    const std::int64_t batch = call % 4 == 0 ? 1 + (id + call) % 40 : 256;
    const Tensor y = engine.run({{"x", rows_of(batch, id + call)}}).at("dense");
    EXPECT_EQ(std::ranges::count(y.values<float>(), static_cast<float>(width * (id + call))), batch * width);
    if (call != id) return;
    engine.save(file);
    EXPECT_GT(engine.memory_bytes(), 0);
    EXPECT_FALSE(Engine::load(file, {.device = "cpu", .plan_ahead = false}).planned_inputs().empty());
  });
}

TEST_F(Threads, TakeTheirOwnCoursesThroughHostCode) {
  const Engine engine = build({"count"});
  on_every_thread(100, [&](int id, int call) {
    const Tensor x = rows_of(8, -1);
    const std::int64_t positive = (id + call) % 9;
    std::ranges::fill(x.values<float>().first(positive * width), 1.0F);
    EXPECT_EQ(engine.run({{"x", x}}).at("count").values<std::int32_t>()[0], 2 * positive * width);
  });
}

TEST_F(Threads, AFailureStaysWithItsCall) {
  const Engine engine = build({"rows"});
  on_every_thread(100, [&](int id, int call) {
    if ((id + call) % 3 == 0) {
      EXPECT_THROW(engine.run({{"ids", scalar(width)}}), InputError);
    } else {
      EXPECT_EQ(engine.run({{"ids", scalar(id)}}).at("rows").values<float>().back(), 0.5F);
    }
  });
}

TEST_F(Threads, TakeTurnsWithState) {
  const Engine engine = build({"next"});
  on_every_thread(100, [&](int id, int call) {
    const int value = 1000 * id + call;
    EXPECT_EQ(engine.run({{"ids", scalar(value)}}).at("next").values<std::int32_t>()[0], value + 1);
  });
}

TEST_F(Threads, AnEndlessCallIsCancelledWhileOthersGoOn) {
  const Engine engine = build({"looped"});
  std::atomic<bool> has_started = false;
  const std::jthread endless([&](const std::stop_token& token) {
    const CancelScope outer([&] { return token.stop_requested(); });
    const CancelScope inner([&] { return has_started = true, false; });
    EXPECT_THROW(engine.run({{"ids", scalar(1)}}), Cancelled);
  });
  while (!has_started) std::this_thread::yield();
  on_every_thread(20, [&](int /*id*/, int /*call*/) {
    EXPECT_EQ(engine.run({{"ids", scalar(0)}}).at("looped").values<std::int32_t>()[0], 0);
  });
}

}  // namespace
}  // namespace tfkiln
