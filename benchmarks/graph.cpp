// Lists the ops of an MLX graph with their shapes, which MLX does not show to Python once fused.

#include <sstream>
#include <unordered_set>

#include "mlx/primitives.h"

using namespace mlx::core;

template <typename T> static void list(std::ostream& out, const T& items) {
  out << '[';
  for (auto item : items) out << item << ',';
  out << "],";
}

static void visit(const array& x, std::unordered_set<uintptr_t>& seen, std::ostream& out) {
  if (!seen.insert(x.id()).second) return;
  std::vector<uintptr_t> inputs;
  std::string name = x.has_primitive() ? x.primitive().name() : "";
  bool is_first = true;
  for (auto& sibling : x.siblings()) is_first &= !seen.count(sibling.id());
  for (auto& input : x.inputs()) visit(input, seen, out), inputs.push_back(input.id());
  out << '[' << x.id() << ",'" << name << "'," << is_first << ',' << x.itemsize() << ',';
  list(out, x.shape());
  list(out, inputs);
  if (name == "Transpose") list(out, static_cast<Transpose&>(x.primitive()).state());
  if (name == "Slice") list(out, std::get<2>(static_cast<Slice&>(x.primitive()).state()));
  out << "],";
  for (auto& sibling : x.siblings()) visit(sibling, seen, out);
}

// A Python literal with an item for each array, after those that it is made from.
extern "C" const char* describe(const array* const* results, int count) {
  static std::string text;
  std::unordered_set<uintptr_t> seen;
  std::ostringstream out;
  for (int i = 0; i < count; ++i) visit(*results[i], seen, out);
  return (text = "[" + out.str() + "]").c_str();
}
