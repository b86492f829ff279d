#pragma once

#include <string>

#include "support/oracle.hpp"

// Each encoding's definition, pair by pair.
namespace oracle {

enum class Gates { keys, separate_keys, values };

Formula learned();
Formula sinusoidal();
Formula relative(int positions, bool with_values);
Formula cope(Gates gates, bool scaled = true);
Formula two_way_cope(Gates gates);
Formula cope_slope(Gates gates);
Formula alibi();
Formula t5(int buckets, int max_distance);
Formula kerple(bool power);
Formula fire(double threshold);
Formula forgetting();

/// `frequency(k, r)` is that of pair k among r rotary channels; a size of 0 turns the whole head.
Formula rope(bool interleaved, int size, const std::function<double(double, double)>& frequency,
             double amplitude = 1);
Formula axial_rope(bool interleaved);

/// `name` is "decay", "general" or "ratio".
Formula of_distance(const std::string& name, bool vector, double limit = 0);

Formula dape(bool with_kerple);

// In more_formulas.cpp.
Formula soft_cap(double cap);
Formula sink();
Formula stick_breaking(bool remainder);
Formula threshold();
Formula path();
Formula xpos(double scale_base);
Formula pope();
Formula rope_mixed();
Formula selective_rope();
Formula scalable_softmax();
Formula transformer_xl();
Formula deberta(int buckets, int max_distance);

}  // namespace oracle
