//! The four fabrics, the [choice](route) among them, and [setting](connector) the chosen one up.

mod agents;
mod connector;
mod home;
mod lent;
mod nodes;
mod rma;
mod route;
mod served;
mod side_file;
mod trial;

pub use self::agents::Servers;
pub use self::connector::{Connector, Routing};
pub use self::home::Home;
pub use self::lent::Stations;
pub use self::nodes::NodeWindows;
pub use self::route::{Progress, Route, SERVER_HINT, Transport};
pub use self::served::Transactions;
pub use self::side_file::SideFile;
