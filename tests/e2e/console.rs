//! The console, in Chromium.
