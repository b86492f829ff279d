// Attention alone, forward + backward.
#include "attnpos/backend/cuda/options.hpp"
#include "attnpos/encodings/alibi.hpp"
#include "attnpos/encodings/cope.hpp"
#include "attnpos/encodings/none.hpp"
#include "attnpos/encodings/rope.hpp"
#include "attnpos/encodings/soft_cap.hpp"
#include "attnpos/encodings/stick_breaking.hpp"
#include "attnpos/encodings/t5.hpp"
#include "worker.hpp"

namespace attnpos::benchmarks {
namespace {

Job attention(Folder& folder) {
  const Json& settings = folder.settings;
  const bool bfloat16 = settings.value("bfloat16", false);
  configure_cuda({.bfloat16 = bfloat16});
  const auto [batch, heads, tokens, size] = settings["shape"].get<std::array<Index, 4>>();
  const std::map<std::string, AnyEncoding<Backend>> encodings{{"none", NoEncoding{}},
                                                              {"rope", RoPE<Halves>{}},
                                                              {"alibi", ALiBi{}},
                                                              {"t5", T5Bias<>{}},
                                                              {"soft-cap", SoftCap{5}},
                                                              {"stick-breaking", StickBreaking{}},
                                                              {"cope", CoPE<>{settings["table"][0]}}};
  const auto attend = std::make_shared<AttentionFunction<AnyEncoding<Backend>, Backend>>(
      AttentionOptions{.heads = heads, .head_size = size, .causal = settings["causal"]},
      encodings.at(settings["encoding"]));
  const auto per_token = [&, shape = Shape{batch * tokens, heads * size}] {
    return Tensor<Backend>(folder.next_input(shape));
  };
  const AttentionInputs inputs{per_token(), per_token(), per_token(), per_token(),
                               Layout::packed(Indices(batch, tokens))};
  for (auto& [name, table] : attend->parameters()) table.assign(folder.next_input(table.shape()));

  const auto tape = std::make_shared<Tape<Backend>>();
  return {[=] { inputs.forward_and_backward(*attend, *tape); },
          [=] {
            const auto x = inputs.forward_and_backward(*attend, *tape);
            require(!bfloat16 || last_cuda_path().tensor_cores,
                    "the tensor cores did not run: ", last_cuda_path().reason);
            Outputs outputs{{"output", x[0].to_vector()},
                            {"dq", tape->gradient(x[1]).to_vector()},
                            {"dk", tape->gradient(x[2]).to_vector()},
                            {"dv", tape->gradient(x[3]).to_vector()}};
            for (const auto& [name, table] : attend->parameters())
              outputs["dtable"] = tape->gradient(table).to_vector();
            return outputs;
          }};
}

}  // namespace
}  // namespace attnpos::benchmarks

int main(int argc, char** argv) {
  return attnpos::benchmarks::serve(argc, argv, attnpos::benchmarks::attention);
}
