#pragma once

// For programs modelled on attnpos 0.1's custom_encoding, which find `report_errors` here.
#include "support/errors.hpp"
