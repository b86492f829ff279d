#pragma once

#include <cstdint>

#include "common/table.hpp"

namespace attnpos::examples {

/// What the table and the report say beside the results.
struct StudyDescription {
  std::string title;
  std::string summary;
  std::vector<Words> tables;           // the metrics in each table's columns
  Words plain_metrics = {};            // all others are fractions, and shown in %
  Json baselines = Json::object();     // label: {metric: value}, for what needs no training
  Json published = Json::object();     // likewise
  std::string published_note = {};     // whose figures those are, and for which set-up
  std::uint64_t data_fingerprint = 0;  // a resumed run must find the same
  std::string model_fingerprint = {};  // of a pretrained model, likewise
};

/// One row per variant: its mean and deviation over the seeds, and the published figures. It writes the
/// tables into `folder`, and gives them as text for a terminal.
std::string tabulate(const StudyDescription& description, const Json& runs,
                     const std::filesystem::path& folder);

}  // namespace attnpos::examples
