#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "cuda/launch.h"
#include "cuda/target.h"

namespace tfkiln::cuda {

/// The kernels that an engine has for ranges of shapes, and how fast their recipes were at the sizes tried.
class Repertoire {
 public:
  /// `record` comes from to_record(), or is empty.
  Repertoire(Target target, const std::string& record);
  std::string to_record() const;

  /// The knobs of the problem's admitted recipes.
  std::vector<Shape> tilings(const std::string& problem) const;
  /// Whether taking the candidate would compile nothing.
  bool has(const Candidate& candidate) const;
  /// By kernel_key().
  const std::set<std::string>& kernels() const { return kernels_; }
  /// Gives the sources of the kernels that are new.
  std::vector<std::string> admit(const Candidate& candidate);

  void note_time(const Candidate& candidate, double microseconds);
  /// The estimate, corrected by how wrong it was at the nearest sizes. Pessimistic for a recipe never timed.
  double microseconds(const Recipe& recipe, double cycles) const;
  bool is_timed(const Recipe& recipe) const;
  /// Whether any recipe for the candidate's problem was timed at a comparable size.
  bool has_times_near(const Candidate& candidate) const;

  /// Names the ranges that have been covered.
  std::set<std::string> ranges;

 private:
  struct Experience {
    bool is_admitted = false;
    /// Microseconds, by estimated cycles.
    std::map<double, double> times;
  };

  const Experience* find(const Recipe& recipe) const;

  Target target_;
  std::map<std::string, std::map<Shape, Experience>> problems_;
  std::set<std::string> kernels_;
};

}  // namespace tfkiln::cuda
