//! Who held a port and when, and the findings that ended.
