"""The version of this package. Workers record it, and the build reads it from here."""

VERSION = "0.2.0"
